"""`speechgate transcribe`: from files and folders to transcripts beside them."""
