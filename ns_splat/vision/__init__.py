"""Foundation models and keypoints behind small interfaces. Pictures are (h, w, 3) float tensors from 0 to 1."""
