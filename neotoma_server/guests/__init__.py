"""What strangers may do: submit, follow what they submitted, and talk about it."""
