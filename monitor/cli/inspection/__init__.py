"""Works out what `inspect` prints. All of it is masked."""
