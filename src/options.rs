//! Options that several commands share.

use spillcheck_mir::Target;

#[derive(clap::Args, Clone, Default)]
pub struct TargetOptions {
    /// mips, aarch64, ppc64 or a full triple [default: the one that the input names]
    #[arg(long, value_name = "TARGET")]
    pub target: Option<String>,
}

impl TargetOptions {
    /// The target that the user asked for, if any.
    pub fn resolve(&self) -> anyhow::Result<Option<&'static Target>> {
        Ok(self.target.as_deref().map(Target::named).transpose()?)
    }

    /// The triple that the user spelled out, if any.
    pub fn triple(&self) -> Option<&str> {
        self.target.as_deref().filter(|target| target.contains('-'))
    }
}
