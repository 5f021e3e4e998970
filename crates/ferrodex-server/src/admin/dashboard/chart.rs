//! ChartBar charts. They are SVG with coordinates in percent, so they fit any width without a script.

use askama::Template;
use ferrodex_core::log::usage::Totals;

/// The usage in one hour or one day, which becomes one bar.
pub(super) struct ChartPeriod {
    pub(super) label: String,
    pub(super) totals: Totals,
}

/// The definition of one chart: what it measures, and how it formats the result.
pub(super) struct ChartDefinition {
    pub(super) title: &'static str,
    /// The CSS class that colours the bars.
    pub(super) class: &'static str,
    /// Returns the value of a period's bar, or `None` if there is nothing to measure.
    pub(super) value: fn(&Totals) -> Option<f64>,
    /// Returns the part of the value that is drawn as failed.
    pub(super) failed: fn(&Totals) -> f64,
    /// Formats the value at the top of the axis.
    pub(super) axis_label: fn(f64) -> String,
    /// Formats the main figure, for the whole chart and for the tooltip of each bar.
    pub(super) headline: fn(&Totals) -> String,
    /// Formats the small text beside the main figure.
    pub(super) note: fn(&Totals) -> String,
}

/// One chart, ready to render.
#[derive(Template)]
#[template(path = "chart.html")]
pub(super) struct Chart {
    title: &'static str,
    class: &'static str,
    headline: String,
    note: String,
    /// The label at the top of the axis. It is empty if there is no bar.
    top: String,
    first_label: String,
    last_label: String,
    bars: Vec<ChartBar>,
}

/// One bar. Its position and size are in percent of the plot.
struct ChartBar {
    x: f64,
    width: f64,
    height: f64,
    failed_height: f64,
    tooltip: String,
}

impl askama::filters::HtmlSafe for Chart {}

impl Chart {
    pub(super) fn new(definition: &ChartDefinition, periods: &[ChartPeriod]) -> Self {
        let total: Totals = periods.iter().map(|period| &period.totals).sum();
        let highest = periods.iter().filter_map(|period| (definition.value)(&period.totals)).fold(0.0, f64::max);
        let top = round_up(highest);
        let width = 100.0 / periods.len() as f64;
        // A value above zero gets a minimum height, so that it is visible.
        let height = |value: f64| if value > 0.0 { (value / top * 100.0).max(1.5) } else { 0.0 };
        let bar = |(index, ChartPeriod { label, totals }): (usize, &ChartPeriod)| ChartBar {
            x: index as f64 * width,
            width,
            height: (definition.value)(totals).map_or(0.0, height),
            failed_height: height((definition.failed)(totals)),
            tooltip: match totals.requests {
                0 => format!("{label}\nNo turns"),
                _ => format!("{label}\n{}\n{}", (definition.headline)(totals), (definition.note)(totals)),
            },
        };
        let label = |period: Option<&ChartPeriod>| period.map(|period| period.label.clone()).unwrap_or_default();
        Self {
            title: definition.title,
            class: definition.class,
            headline: (definition.headline)(&total),
            note: (definition.note)(&total),
            top: if highest > 0.0 { (definition.axis_label)(top) } else { String::new() },
            first_label: label(periods.first()),
            last_label: label(periods.last()),
            bars: periods.iter().enumerate().map(bar).collect(),
        }
    }
}

/// Returns the smallest round number that is at least `value`, for the top of the axis.
fn round_up(value: f64) -> f64 {
    let unit = 10_f64.powf(value.log10().floor());
    [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 8.0]
        .into_iter()
        .map(|step| step * unit)
        .find(|top| *top >= value)
        .unwrap_or(10.0 * unit)
}
