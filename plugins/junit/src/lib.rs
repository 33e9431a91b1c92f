//! `junit`.
