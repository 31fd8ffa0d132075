"""Where lines come from: files, pipes, the journal and Kafka. Each gives chunks, and knows where to resume."""
