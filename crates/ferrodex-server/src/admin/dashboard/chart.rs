//! Bar charts, drawn as SVG in percentages so that they fit any width with no script.

use askama::Template;
use ferrodex_core::log::usage::Totals;

/// One hour or day.
pub(super) struct Period {
    pub(super) label: String,
    pub(super) totals: Totals,
}

/// What a chart shows of each period.
pub(super) struct Measure {
    pub(super) title: &'static str,
    /// The class that colours it.
    pub(super) class: &'static str,
    /// `None` where there is nothing to measure.
    pub(super) value: fn(&Totals) -> Option<f64>,
    /// The part of the value that stands out as bad.
    pub(super) bad: fn(&Totals) -> f64,
    pub(super) tick: fn(f64) -> String,
    pub(super) headline: fn(&Totals) -> String,
    pub(super) note: fn(&Totals) -> String,
}

#[derive(Template)]
#[template(path = "chart.html")]
pub(super) struct Chart {
    title: &'static str,
    class: &'static str,
    headline: String,
    note: String,
    /// The value at the top of the plot; empty if there is no bar.
    top: String,
    first: String,
    last: String,
    bars: Vec<Bar>,
}

/// In percent of the plot.
struct Bar {
    x: f64,
    width: f64,
    height: f64,
    bad_height: f64,
    tip: String,
}

impl askama::filters::HtmlSafe for Chart {}

impl Chart {
    pub(super) fn new(measure: &Measure, periods: &[Period]) -> Self {
        let total: Totals = periods.iter().map(|period| &period.totals).sum();
        let highest = periods.iter().filter_map(|period| (measure.value)(&period.totals)).fold(0.0, f64::max);
        let (top, width) = (round_up(highest), 100.0 / periods.len() as f64);
        // Whatever is above zero can be seen.
        let height = |value: f64| if value > 0.0 { (value / top * 100.0).max(1.5) } else { 0.0 };
        let bar = |(at, Period { label, totals }): (usize, &Period)| Bar {
            x: at as f64 * width,
            width,
            height: (measure.value)(totals).map_or(0.0, height),
            bad_height: height((measure.bad)(totals)),
            tip: match totals.requests {
                0 => format!("{label}\nNo turns"),
                _ => format!("{label}\n{}\n{}", (measure.headline)(totals), (measure.note)(totals)),
            },
        };
        let label = |period: Option<&Period>| period.map(|period| period.label.clone()).unwrap_or_default();
        Self {
            title: measure.title,
            class: measure.class,
            headline: (measure.headline)(&total),
            note: (measure.note)(&total),
            top: if highest > 0.0 { (measure.tick)(top) } else { String::new() },
            first: label(periods.first()),
            last: label(periods.last()),
            bars: periods.iter().enumerate().map(bar).collect(),
        }
    }
}

/// The least round figure that is not below `value`.
fn round_up(value: f64) -> f64 {
    let unit = 10_f64.powf(value.log10().floor());
    [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 8.0]
        .into_iter()
        .map(|step| step * unit)
        .find(|top| *top >= value)
        .unwrap_or(10.0 * unit)
}
