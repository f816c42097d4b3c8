"""The part of the method that needs nerfstudio's viewer."""
