//! Saves the pair of one function and one pass as a finding's folder.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::Context;
use spillcheck_fuzz::finding::{AFTER, BEFORE, Finding, Kind, UNREDUCED};
use spillcheck_fuzz::process::quote;
use spillcheck_fuzz::reduce::pruned;
use spillcheck_mir::Module;
use spillcheck_mir::text::ParseOptions;

use super::snapshots::Snapshots;
use super::{Row, Settings, judge};
use crate::Status;
use crate::input::Source;

/// What the pass made of `unreduced.mir`.
const UNREDUCED_AFTER: &str = "unreduced-after.mir";

pub struct Case<'a> {
    pub snapshots: &'a Snapshots<'a>,
    pub settings: &'a Settings<'a>,
    pub passes: Range<usize>,
    pub number: Option<usize>,
    pub reduces: bool,
}

impl Case<'_> {
    /// Afterwards the row names the pass, and its report and diagnostic are about the saved files.
    pub fn save(&self, row: &mut Row) -> anyhow::Result<()> {
        row.pass = self.snapshots.pipeline.name_of(&self.passes);
        let dir = self.folder(row);
        let pair = self.snapshots.pair(&self.passes, Some(&row.report.function))?;
        let triple = pair[0].triple.clone();
        let texts = pair.map(|module| if module.unread.is_empty() { pruned(module) } else { module }.to_string());
        let names = if self.reduces { [UNREDUCED, UNREDUCED_AFTER] } else { [BEFORE, AFTER] };
        let [before, after] =
            [0, 1].map(|side| Source::new(dir.join(names[side]).display().to_string(), texts[side].clone()));
        let options = ParseOptions { target: self.settings.target, ..Default::default() };
        let saved: [Module; 2] = [before.parse(options)?, after.parse(options)?];
        if let Some(report) = judge(&saved)?.pop().filter(|report| report.status() >= row.report.status()) {
            row.diagnostic = report.diagnostic([&before, &after]);
            row.report = report;
        }

        let kind = if row.status() == Status::Finding { Kind::Miscompile } else { Kind::Unproved };
        let cause = row.report.constraint.as_ref().map(|constraint| constraint.kind).or(row.report.reason.as_deref());
        let mut finding = Finding::new(kind, &row.pass, triple, cause.unwrap_or_default());
        finding.message = format!("{}, in {} of {}", row.report.headline(), row.report.function, row.file);
        let paths = [BEFORE, AFTER].map(|name| dir.join(name).display().to_string());
        let arguments = paths.iter().chain(&self.settings.target_options).map(String::as_str);
        finding.replay = quote(["spillcheck", "verify"].into_iter().chain(arguments));
        let mut files = vec![(BEFORE, &before.text), (AFTER, &after.text)];
        if self.reduces {
            files.extend([(UNREDUCED, &before.text), (UNREDUCED_AFTER, &after.text)]);
        }
        let cannot_write = || format!("cannot write {}", dir.display());
        finding.save(&dir, &files).with_context(cannot_write)?;
        if self.reduces {
            // The finding stands, whatever becomes of its reduction.
            let note = self
                .reduce(&dir, &finding, &row.report.function)
                .unwrap_or_else(|error| format!("not reduced: {error:#}"));
            row.diagnostic += &format!("{note}\n\n");
            let finding = Finding { note: Some(note), ..Finding::load(&dir)? };
            finding.save(&dir, &[] as &[(&str, &str)]).with_context(cannot_write)?;
        }
        row.dir = Some(dir);
        Ok(())
    }

    /// Names from the input never lead out of the folder. Where one had to be changed, a hash keeps it distinct.
    fn folder(&self, row: &Row) -> PathBuf {
        let stem = Path::new(&row.file).file_stem().unwrap_or_default().to_string_lossy();
        let number = self.number.map_or(String::new(), |number| format!("{number}-"));
        let name = format!("audit-{number}{stem}-{}-{}", row.pass.replace(',', "."), row.report.function);
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        let mut plain: String = name.chars().map(|c| if is_plain(c) { c } else { '_' }).take(120).collect();
        if plain != name {
            plain += &format!("-{:08x}", BuildHasherDefault::<DefaultHasher>::default().hash_one(&name) as u32);
        }
        self.settings.out.join(plain)
    }
}
