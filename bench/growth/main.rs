//! Ten times the input must allocate about ten times the bytes, for every shape and every pair of protocols.
#![cfg(test)]

mod replies;
mod requests;
mod turn;

/// `FERRODEX_GROWTH_SIZE` replaces it, for a longer run.
const SIZE: usize = 20;
/// A refusal takes many sends, so each shape is refused for only one pair of protocols in this many.
const REFUSAL_INTERVAL: usize = 18;
/// Linear growth gives 10, or up to 20 where a buffer has just doubled. Quadratic growth gives 100.
const MAX_RATIO: f64 = 20.0;

#[test]
fn allocation_grows_in_proportion_to_the_input() {
    let bytes_allocated = |work: &dyn Fn()| allocation_counter::measure(work).bytes_total as f64;
    let steep: Vec<String> = turn::compare_sizes(SIZE, REFUSAL_INTERVAL, &bytes_allocated)
        .filter(|growth| growth.ratio() > MAX_RATIO)
        .map(|growth| growth.to_string())
        .collect();
    assert!(steep.is_empty(), "{}", steep.join("\n"));
}
