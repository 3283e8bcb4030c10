repo:
  namespace: canny
