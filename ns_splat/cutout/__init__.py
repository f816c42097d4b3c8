"""`--cut-out`: finds the subject that the photos circle, and makes all else in them transparent."""
