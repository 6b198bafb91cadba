"""Problems that were written after the defaults were settled."""
