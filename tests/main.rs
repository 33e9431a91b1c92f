//! End-to-end tests: each drives the built binary as a user would.

mod bench;
mod benchstat;
mod builtins;
mod compare;
mod counters;
mod docs;
mod doctor;
mod endings;
mod execution;
mod extends;
mod gates;
mod list;
mod loading;
mod mistakes;
mod parse;
mod plugins;
mod probes;
mod profile;
mod reports;
mod scenarios;
mod support;
mod symbols;
