"""The Kafka service: outcomes in; drift events, incidents and weights out, exactly once."""
