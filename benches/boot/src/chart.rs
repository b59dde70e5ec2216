//! The report as an SVG: one bar for each contestant, split by phase, with a whisker to its p95.

use crate::report::{Figures, Report};

const COLOURS: [&str; 5] = ["#e69f00", "#56b4e9", "#0072b2", "#009e73", "#cc79a7"];
const PLAIN: &str = "#8a8a8a";
const LEFT: f64 = 170.0;
const BAR_WIDTH: f64 = 440.0;
const ROW_HEIGHT: f64 = 44.0;

pub fn draw(report: &Report) -> String {
    let longest =
        report.contestants.values().map(|figures| figures.total.p95_ms).fold(0.0, f64::max);
    let title = format!(
        "Spawn to first output: median and p95 of {} runs, test bed {}",
        report.runs, report.test_bed
    );
    let mut body = text(12.0, 24.0, &title);
    let mut y = 44.0;
    for (name, figures) in &report.contestants {
        body += &(text(12.0, y + 19.0, name) + &bar(figures, y, BAR_WIDTH / longest));
        y += ROW_HEIGHT;
    }
    let phases = report.contestants.values().flat_map(|figures| &figures.phases);
    for ((phase, colour), column) in phases.zip(COLOURS).zip(0..) {
        let x = LEFT + 115.0 * f64::from(column);
        body += &(rectangle(x, y, 12.0, 12.0, colour) + &text(x + 17.0, y + 11.0, phase.name));
    }
    let height = y + 28.0;
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='760' height='{height}' font-family='sans-serif' font-size='12'>\n{}{body}</svg>\n",
        rectangle(0.0, 0.0, 760.0, height, "white")
    )
}

fn bar(figures: &Figures, y: f64, scale: f64) -> String {
    let median = figures.total.median_ms;
    let p95 = figures.total.p95_ms;
    let mut shapes = rectangle(LEFT, y + 13.5, p95 * scale, 1.0, "black")
        + &rectangle(LEFT + p95 * scale, y + 8.0, 1.0, 12.0, "black");
    shapes += &rectangle(LEFT, y, median * scale, 28.0, PLAIN);
    // Medians of parts do not add up to the median of the whole, so they are drawn as shares.
    let sum = figures.phases.iter().map(|phase| phase.time.median_ms).sum::<f64>();
    let mut x = LEFT;
    for (phase, colour) in figures.phases.iter().zip(COLOURS) {
        let width = phase.time.median_ms / sum * median * scale;
        shapes += &rectangle(x, y, width, 28.0, colour);
        x += width;
    }
    shapes + &text(LEFT + p95 * scale + 8.0, y + 19.0, &format!("{median:.0} ms, p95 {p95:.0}"))
}

fn rectangle(x: f64, y: f64, width: f64, height: f64, colour: &str) -> String {
    format!(
        "<rect x='{x:.1}' y='{y:.1}' width='{width:.1}' height='{height:.1}' fill='{colour}'/>\n"
    )
}

fn text(x: f64, y: f64, content: &str) -> String {
    format!("<text x='{x:.1}' y='{y:.1}'>{content}</text>\n")
}
