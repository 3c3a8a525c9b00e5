"""The intermediate representation: graphs in TensorFlow's op vocabulary, free of any file format."""
