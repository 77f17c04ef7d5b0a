//! Derived metrics.
