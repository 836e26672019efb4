//! A bar chart in SVG.

use std::ops::Range;

use maud::{Markup, html};

use crate::words::thousands;

const LEFT: f64 = 60.0;
const WIDTH: f64 = 700.0;
const TOP: f64 = 8.0;
const HEIGHT: f64 = 130.0;

pub struct Bar {
    pub class: &'static str,
    pub span: Range<f64>,
    pub height: f64,
}

/// Later bars are drawn over earlier ones.
#[derive(Default)]
pub struct Chart {
    pub bars: Vec<Bar>,
    /// Shaded over the whole height.
    pub bands: Vec<Range<f64>>,
    /// Of the horizontal axis, in the unit of the spans.
    pub length: f64,
    pub ticks: Vec<(f64, String)>,
    pub legend: &'static [(&'static str, &'static str)],
}

impl Chart {
    pub fn draw(&self, title: &str) -> Markup {
        let highest = self.bars.iter().map(|bar| bar.height).fold(2.0, f64::max);
        // A round number at the top, whose half is round too.
        let unit = (10_f64.powf(highest.log10().floor()) / 5.0).max(2.0);
        let (top, x) = ((highest / unit).ceil() * unit, |at: f64| LEFT + at / self.length * WIDTH);
        let shape = |span: &Range<f64>, height: f64| {
            format!("M{:.1} {}v-{height:.1}H{:.1}v{height:.1}z", x(span.start), TOP + HEIGHT, x(span.end))
        };
        // Even one key among thousands must show.
        let bar = |bar: &Bar| shape(&bar.span, (bar.height / top * HEIGHT).max(1.5));
        html! {
            svg viewBox="0 0 790 160" role="img" aria-label=(title) {
                path.paused d=(self.bands.iter().map(|band| shape(band, HEIGHT)).collect::<String>()) {}
                @for layer in self.bars.chunk_by(|a, b| a.class == b.class) {
                    path.(layer[0].class) d=(layer.iter().filter(|bar| bar.height > 0.0).map(bar).collect::<String>()) {}
                }
                @for share in [0.0, 0.5, 1.0] {
                    @let y = TOP + HEIGHT * (1.0 - share);
                    line x1=(LEFT) x2=(LEFT + WIDTH) y1=(y) y2=(y) {}
                    text x=(LEFT - 6.0) y=(y + 4.0) text-anchor="end" { (thousands((top * share) as u64)) }
                }
                @for (at, label) in &self.ticks { text x=(format!("{:.1}", x(*at))) y="155" text-anchor="middle" { (label) } }
            }
            p.legend { @for (class, label) in self.legend { span { i.(class) {} (label) } } }
        }
    }
}
