"""BERT: embeddings and rerank."""
