"""From recorded results to a document. Nothing here trains or reads a reference."""
