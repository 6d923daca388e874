"""Embeddings and rerank: the BERT family on CTranslate2, and any other model on torch."""
