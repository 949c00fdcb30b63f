"""The word2vec study."""
