//! Last-branch analysis.
