//! Bar charts. They are SVG with coordinates in percent, so they fit any width without a script.

use askama::Template;
use ferrodex_core::log::usage::Totals;

/// The usage in one hour, one day or one turn, which becomes one bar.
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
    /// The height of the line that marks a limit. It is 0 if there is none.
    limit_height: f64,
    tooltip: String,
}

impl askama::filters::HtmlSafe for Chart {}

/// What a chart says besides its bars.
pub(super) struct ChartHeading {
    pub(super) title: &'static str,
    pub(super) class: &'static str,
    pub(super) headline: String,
    pub(super) note: String,
    pub(super) axis_label: fn(f64) -> String,
}

/// The figures of one bar.
pub(super) struct ChartPoint {
    pub(super) label: String,
    pub(super) value: f64,
    pub(super) failed: f64,
    pub(super) limit: f64,
    /// The tooltip's lines after the label.
    pub(super) details: String,
}

impl Chart {
    pub(super) fn of_periods(definition: &ChartDefinition, periods: &[ChartPeriod]) -> Self {
        let ChartDefinition { title, class, value, failed, axis_label, headline, note } = *definition;
        let total: Totals = periods.iter().map(|period| &period.totals).sum();
        let point = |ChartPeriod { label, totals }: &ChartPeriod| ChartPoint {
            label: label.clone(),
            value: value(totals).unwrap_or_default(),
            failed: failed(totals),
            limit: 0.0,
            details: match totals.requests {
                0 => "No turns".to_owned(),
                _ => format!("{}\n{}", headline(totals), note(totals)),
            },
        };
        let heading = ChartHeading { title, class, headline: headline(&total), note: note(&total), axis_label };
        Self::new(heading, &periods.iter().map(point).collect::<Vec<_>>())
    }

    pub(super) fn new(heading: ChartHeading, points: &[ChartPoint]) -> Self {
        let highest = points.iter().map(|point| point.value.max(point.limit)).fold(0.0, f64::max);
        let top = round_up(highest);
        let width = 100.0 / points.len() as f64;
        // A value above zero gets a minimum height, so that it is visible.
        let height = |value: f64| if value > 0.0 { (value / top * 100.0).max(1.5) } else { 0.0 };
        let bar = |(index, point): (usize, &ChartPoint)| ChartBar {
            x: index as f64 * width,
            width,
            height: height(point.value),
            failed_height: height(point.failed),
            limit_height: height(point.limit),
            tooltip: format!("{}\n{}", point.label, point.details),
        };
        let label = |point: Option<&ChartPoint>| point.map(|point| point.label.clone()).unwrap_or_default();
        Self {
            title: heading.title,
            class: heading.class,
            headline: heading.headline,
            note: heading.note,
            top: if highest > 0.0 { (heading.axis_label)(top) } else { String::new() },
            first_label: label(points.first()),
            last_label: label(points.last()),
            bars: points.iter().enumerate().map(bar).collect(),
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
