//! A terminal's colour codes as classes of the page. The agent chooses among a few fixed classes, and writes none.

use maud::{Markup, html};

const START: &str = "\x1b[";

#[derive(Debug, Clone, Copy, Default, PartialEq)]
struct Style {
    /// Each one of the eight basic colours.
    foreground: Option<u8>,
    background: Option<u8>,
    /// Bold, faint, italic and underlined.
    marks: [bool; 4],
}

/// The basic colour with the channels that stand out.
fn nearest(channels: [u32; 3]) -> u8 {
    let brightest = channels.into_iter().max().unwrap_or(0);
    let basic = (0..3).filter(|index| channels[*index] > brightest / 5 * 3).map(|index| 1 << index).sum();
    if basic == 7 && brightest < 180 { 0 } else { basic }
}

/// The colour after a code of 38 or 48.
fn extended(codes: &mut impl Iterator<Item = u32>) -> Option<u8> {
    match (codes.next()?, codes.next()?) {
        (5, basic @ ..16) => Some(basic as u8 % 8),
        (5, cube @ ..232) => Some(nearest([36, 6, 1].map(|step| (cube - 16) / step % 6 * 51))),
        (5, grey) => Some(if grey < 250 { 0 } else { 7 }),
        (_, red) => Some(nearest([red, codes.next()?, codes.next()?])),
    }
}

impl Style {
    fn apply(&mut self, parameters: &str) {
        let parameters = parameters.replace("::", ":");
        let mut codes = parameters.split([';', ':']).map(|code| code.parse().unwrap_or(0));
        while let Some(code) = codes.next() {
            match code {
                0 => *self = Style::default(),
                1..=4 => self.marks[code as usize - 1] = true,
                22 => self.marks[..2].fill(false),
                23 | 24 => self.marks[code as usize - 21] = false,
                30..=37 | 90..=97 => self.foreground = Some(code as u8 % 10),
                40..=47 | 100..=107 => self.background = Some(code as u8 % 10),
                38 => self.foreground = extended(&mut codes),
                48 => self.background = extended(&mut codes),
                39 => self.foreground = None,
                49 => self.background = None,
                _ => {}
            }
        }
    }

    fn paint(&self, text: &str) -> Markup {
        let marks = ["bold", "faint", "italic", "underline"].into_iter().zip(self.marks).filter(|(_, is_on)| *is_on);
        let mut classes = Vec::from_iter(marks.map(|(class, _)| class.to_owned()));
        classes.extend(self.foreground.map(|colour| format!("fg c{colour}")));
        let inner = html! { @if classes.is_empty() { (text) } @else { span class=(classes.join(" ")) { (text) } } };
        html! { @if let Some(colour) = self.background { span class={ "bg c" (colour) } { (inner) } } @else { (inner) } }
    }
}

/// The text between control sequences, each piece with its style. Sequences other than colours are dropped.
fn pieces(text: &str) -> Vec<(Style, String)> {
    let mut parts = text.split(START);
    let (mut style, mut pieces) =
        (Style::default(), vec![(Style::default(), parts.next().unwrap_or_default().to_owned())]);
    for part in parts {
        let (parameters, rest) = part.split_at(part.find(|c| !matches!(c, ' '..='?')).unwrap_or(part.len()));
        if rest.starts_with('m') {
            style.apply(parameters);
        }
        pieces.push((style, rest.strip_prefix(|c| matches!(c, '@'..='~')).unwrap_or(rest).to_owned()));
    }
    // terminfo's reset also picks a character set.
    pieces.iter_mut().for_each(|(_, text)| *text = text.replace("\x1b(B", "").replace("\r\n", "\n"));
    pieces.retain(|(_, text)| !text.is_empty());
    pieces
}

pub fn coloured(text: &str) -> Markup {
    html! { @for (style, text) in pieces(text) { (style.paint(&text)) } }
}

pub fn without_colours(text: &str) -> String {
    pieces(text).into_iter().map(|(_, text)| text).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn colours_become_classes_and_the_text_stays_text() {
        assert_eq!(
            coloured("a\x1b[1;31m<b>\x1b[22;38;5;46mc\x1b[m\x1b[2K\x1b[48;2;0;0;200md\x1b[\"><i>").0,
            r#"a<span class="bold fg c1">&lt;b&gt;</span><span class="fg c2">c</span><span class="bg c4">d</span><span class="bg c4">&gt;</span>"#
        );
        assert_eq!(without_colours("\x1b[38;2;4294967295;9mé\x1b["), "é");
    }
}
