"""Gaussians, cameras and similarities. Importing these does not import torch."""
