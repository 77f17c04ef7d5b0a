//! Event names and encodings.
