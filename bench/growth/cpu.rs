//! Compares the CPU time of each shape at two sizes: `cargo bench -p ferrodex-bench --bench growth_cpu`.
#![expect(clippy::unwrap_used, clippy::print_stdout, reason = "a benchmark prints, and fails if it cannot do its work")]

mod replies;
mod requests;
mod turn;

use cpu_time::ThreadTime;

/// Ten times this is near the most calls that one reply may have. `FERRODEX_GROWTH_SIZE` replaces it.
const SIZE: usize = 100;
const SHOWN: usize = 15;

fn main() {
    let microseconds = |work: &dyn Fn()| {
        let started = ThreadTime::now();
        work();
        started.elapsed().as_secs_f64() * 1e6
    };
    let mut growths: Vec<_> = turn::compare_sizes(SIZE, 1, &microseconds).collect();
    growths.sort_by(|left, right| right.ratio().total_cmp(&left.ratio()));
    println!(
        "{} cases, with a median ratio of {:.1}. The steepest, in µs:",
        growths.len(),
        growths[growths.len() / 2].ratio()
    );
    for growth in growths.iter().take(SHOWN) {
        println!("{growth}");
    }
}
