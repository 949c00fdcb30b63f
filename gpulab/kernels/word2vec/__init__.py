"""Word2vec with negative sampling."""
