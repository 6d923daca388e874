"""The engines that turn speech into tokens and back."""
