"""Box decoding and suppression."""
