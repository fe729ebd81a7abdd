//! A bar chart as SVG. It uses nothing else in the crate, as the peers' benchmark includes this file.

const COLOURS: [&str; 6] = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"];
const WIDTH: usize = 1000;
const MARGIN: usize = 16;
const BARS_AT: usize = 220;
const LONGEST_BAR: f64 = 500.0;
const ROW: usize = 20;

pub struct Bar {
    /// What data the bar was measured on. It heads the groups that have it, unless it is empty.
    pub section: String,
    /// Neighbours with the same group stand together.
    pub group: String,
    /// Picks the colour.
    pub series: String,
    pub value: f64,
    pub label: String,
}

/// All bars have one linear scale, from zero.
pub fn draw(title: &str, bars: &[Bar]) -> String {
    let text = |x: usize, y: usize, words: &str| format!("<text x=\"{x}\" y=\"{}\">{}</text>\n", y + 12, escape(words));
    let block = |x: usize, y: usize, width: usize, series: usize| {
        let colour = COLOURS[series % COLOURS.len()];
        format!("<rect x=\"{x}\" y=\"{y}\" width=\"{width}\" height=\"16\" fill=\"{colour}\"/>\n")
    };
    let mut body = format!("<g font-weight=\"bold\">{}</g>\n", text(MARGIN, MARGIN, title));
    let mut y = MARGIN + ROW + ROW / 2;
    let mut all_series: Vec<&str> = Vec::new();
    for bar in bars {
        if !all_series.contains(&bar.series.as_str()) {
            body += &(block(MARGIN, y, 16, all_series.len()) + &text(MARGIN + 24, y, &bar.series));
            all_series.push(&bar.series);
            y += ROW;
        }
    }
    let most = bars.iter().map(|bar| bar.value).fold(f64::MIN_POSITIVE, f64::max);
    let mut section = "";
    for group in bars.chunk_by(|first, second| first.group == second.group) {
        y += ROW / 2;
        if std::mem::replace(&mut section, &group[0].section) != group[0].section {
            body += &format!("<g font-weight=\"bold\">{}</g>\n", text(MARGIN, y, &format!("Data: {section}")));
            y += ROW + ROW / 4;
        }
        body += &text(MARGIN, y, &group[0].group);
        for bar in group {
            let series = all_series.iter().position(|series| *series == bar.series).unwrap_or_default();
            let width = (bar.value / most * LONGEST_BAR).ceil() as usize;
            body += &(block(BARS_AT, y, width, series) + &text(BARS_AT + width + 6, y, &bar.label));
            y += ROW;
        }
    }
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 {WIDTH} {}\" width=\"{WIDTH}\" role=\"img\" \
         font-family=\"sans-serif\" font-size=\"13\">\n<title>{}</title>\n\
         <rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n{body}</svg>\n",
        y + MARGIN,
        escape(title),
    )
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace(char::is_control, " ")
}
