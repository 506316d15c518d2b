//! Intervals, tests against chance, summaries and rankings.

mod chance;
mod dependent_samples;
mod intervals;
mod model_tests;
mod ranking;
mod summaries;
