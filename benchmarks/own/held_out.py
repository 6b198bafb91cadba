"""Problems written after the defaults of patches were settled. Each function joins `UNSEEN`."""
