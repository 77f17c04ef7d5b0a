//! Value profiles.
