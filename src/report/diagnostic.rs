//! A report as a compiler diagnostic, with the lines of both files that it speaks of.

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

use super::{Location, Report, Value};
use crate::Status;
use crate::input::Source;

/// A way through more copies than this is shown by its two ends.
const LONGEST_WAY: usize = 6;

/// Something to say about one line of one file.
pub(super) struct Remark {
    pub line: u32,
    pub text: String,
    pub is_primary: bool,
}

impl Report {
    /// With colour codes, which [`crate::output::stdout`] removes where they do not belong.
    pub fn diagnostic(&self, sources: [&Source; 2]) -> String {
        let mut rendered = Vec::new();
        if self.status() != Status::Clean {
            let level = if self.status() == Status::Finding { Level::ERROR } else { Level::WARNING };
            let title = level.with_name(self.verdict).primary_title(format!("{}: {}", self.function, self.headline()));
            let mut group = with_snippets(Group::with_title(title), sources, self.remarks());
            if let Some(witness) = &self.witness {
                let notes = [("input", &witness.input), ("before", &witness.before), ("after", &witness.after)];
                group = group.elements(notes.map(|(name, text)| Level::NOTE.with_name(name).message(text)));
            }
            rendered.push(group);
        }
        for warning in &self.warnings {
            let remark = |place: &Option<Location>, text: &str| {
                place.iter().map(|place| Remark::new(place, text, true)).collect()
            };
            let remarks = [remark(&warning.before, "without it here"), remark(&warning.after, "with it here")];
            let title = Level::WARNING.primary_title(format!("{}: {}", self.function, warning.message));
            rendered.push(with_snippets(Group::with_title(title), sources, remarks));
        }
        let renderer = Renderer::styled().term_width(160);
        rendered.into_iter().map(|group| renderer.render(&[group]) + "\n\n").collect()
    }

    pub fn headline(&self) -> String {
        match (&self.constraint, &self.reason, &self.message) {
            (Some(constraint), ..) => constraint.message.clone(),
            (_, Some(reason), Some(message)) if self.witness.is_none() => format!("{reason}: {message}"),
            (_, _, message) => message.clone().unwrap_or_default(),
        }
    }

    /// What there is to say about the lines of *before* and of *after*.
    pub(super) fn remarks(&self) -> [Vec<Remark>; 2] {
        let witness = self.witness.as_ref();
        let shown = [
            witness.map(|witness| (&witness.before_at, &witness.before)),
            witness.map(|witness| (&witness.after_at, &witness.after)),
        ];
        let sides = [(&self.before, &self.expected, "expects"), (&self.after, &self.held, "gets")];
        let mut remarks = [0, 1].map(|side| {
            let (place, value, verb) = sides[side];
            let mut remarks = value.as_ref().map_or(Vec::new(), |value| way_of(value, verb));
            if let Some((Some(place), outcome)) = shown[side] {
                remarks.push(Remark::new(place, outcome, value.is_none()));
            }
            if let Some(place) = place.as_ref().filter(|place| remarks.iter().all(|remark| remark.line != place.line)) {
                remarks.push(Remark::new(
                    place,
                    if value.is_some() { "which reaches this" } else { "" },
                    value.is_none(),
                ));
            }
            remarks
        });
        let mark = self.constraint.as_ref().and_then(|constraint| constraint.mark.as_ref());
        remarks[1].extend(mark.map(|mark| Remark::new(mark, "marked here", false)));
        remarks
    }
}

fn way_of(value: &Value, verb: &str) -> Vec<Remark> {
    let is_near_an_end = |at: usize| at < LONGEST_WAY / 2 || at + LONGEST_WAY / 2 >= value.from.len();
    let hops =
        value.from.iter().enumerate().filter(|&(at, hop)| is_near_an_end(at) && hop.at.line != value.read_at.line);
    let reader = Remark::new(&value.read_at, &format!("{verb} {}", value.value), true);
    [reader].into_iter().chain(hops.map(|(_, hop)| Remark::new(&hop.at, &format!("{} here", hop.how), false))).collect()
}

impl Remark {
    fn new(place: &Location, text: &str, is_primary: bool) -> Self {
        Remark { line: place.line, text: text.to_owned(), is_primary }
    }
}

/// *After* comes first, since that is where the fault is.
fn with_snippets<'a>(group: Group<'a>, sources: [&'a Source; 2], remarks: [Vec<Remark>; 2]) -> Group<'a> {
    group.elements(sources.into_iter().zip(remarks).rev().filter_map(|(source, remarks)| {
        let spans: Vec<_> =
            remarks.into_iter().filter_map(|remark| Some((source.line(remark.line)?, remark))).collect();
        let first = spans.iter().min_by_key(|(span, _)| span.start)?;
        let (start, first_line, end) = (first.0.start, first.1.line, spans.iter().map(|(span, _)| span.end).max()?);
        let annotations = spans.into_iter().map(|(span, remark)| {
            let line = &source.text[span.clone()];
            let code = span.end - line.trim_start().len() - start..span.start + line.trim_end().len() - start;
            let kind = if remark.is_primary { AnnotationKind::Primary } else { AnnotationKind::Context };
            kind.span(code.start.min(code.end)..code.end).label((!remark.text.is_empty()).then_some(remark.text))
        });
        Some(
            Snippet::source(&source.text[start..end])
                .line_start(first_line as usize)
                .path(&source.name)
                .annotations(annotations),
        )
    }))
}
