//! The axes that the user has declared, and the arrays that each declaration is for.

use std::cell::{Cell, OnceCell};

use globset::{Glob, GlobMatcher};
use repsim_core::{Error, Result};

use super::item::Origin;
use crate::array::samples_of;
use crate::manifest::Axis;
use crate::notices::shown;

/// Says why no array can have these axes, if none can.
pub fn check_axes(axes: &[Axis]) -> Result<(), String> {
    let count = |wanted: Axis| axes.iter().filter(|&&axis| axis == wanted).count();
    let of_samples = count(Axis::Sample) + 2 * (count(Axis::Pair) + count(Axis::LowerPair));
    let has_columns = axes.iter().any(|&axis| axis == Axis::Feature || axis.is_pooled());
    if !(1..=2).contains(&of_samples) {
        Err("an array has one axis 'sample', and an RDM has two, or one 'pair' or 'lower-pair'".into())
    } else if of_samples == 2 && has_columns {
        Err("an RDM has no features, tokens or positions".into())
    } else if let Some(axis) = [Axis::Subject, Axis::Time]
        .into_iter()
        .find(|&axis| count(axis) > 1)
    {
        Err(format!("an array has at most one axis '{axis}'"))
    } else {
        Ok(())
    }
}

/// Says why an array of this shape cannot have these axes, if it cannot.
pub fn check_fit(axes: &[Axis], shape: &[usize]) -> Result<(), String> {
    let lengths = |test: fn(Axis) -> bool| {
        Vec::from_iter(
            axes.iter()
                .zip(shape)
                .filter(|(axis, _)| test(**axis))
                .map(|(_, &len)| len),
        )
    };
    if axes.len() != shape.len() {
        Err(format!(
            "its shape is {shape:?}, which is not {} axes",
            axes.len()
        ))
    } else if shape.contains(&0) {
        Err(format!("it is empty: its shape is {shape:?}"))
    } else if lengths(|axis| axis == Axis::Sample)
        .windows(2)
        .any(|pair| pair[0] != pair[1])
    {
        Err(format!(
            "its shape is {shape:?}, and the two axes 'sample' of an RDM have one length"
        ))
    } else if lengths(Axis::is_condensed)
        .into_iter()
        .any(|pairs| samples_of(pairs).is_none())
    {
        Err(format!(
            "its shape is {shape:?}, and n samples have n(n − 1)/2 pairs"
        ))
    } else {
        Ok(())
    }
}

/// One `[GLOB=]NAME,…`.
pub struct Declaration {
    text: String,
    glob: Option<GlobMatcher>,
    pub axes: Vec<Axis>,
    is_used: Cell<bool>,
    /// Why the first array that it matches cannot have its axes.
    misfit: OnceCell<String>,
}

impl Declaration {
    fn parse(text: &str) -> Result<Self> {
        let (glob, names) = text
            .rsplit_once('=')
            .map_or((None, text), |(glob, names)| (Some(glob), names));
        let axes = names
            .split(',')
            .map(|name| name.trim().parse())
            .collect::<Result<Vec<Axis>>>()?;
        check_axes(&axes).map_err(Error::input)?;
        let glob = glob
            .map(Glob::new)
            .transpose()
            .map_err(Error::input)?
            .map(|glob| glob.compile_matcher());
        Ok(Self {
            text: text.into(),
            glob,
            axes,
            is_used: false.into(),
            misfit: OnceCell::new(),
        })
    }

    pub fn is_for_all(&self) -> bool {
        self.glob.is_none()
    }

    pub fn makes_rdms(&self) -> bool {
        Axis::make_rdms(&self.axes)
    }

    /// Whether it is for the array of this very name.
    pub fn names(&self, name: &str) -> bool {
        self.glob.as_ref().is_some_and(|glob| glob.glob().glob() == name)
    }

    pub fn note_use(&self) {
        self.is_used.set(true);
    }

    pub fn note_misfit(&self, label: &str, cause: &str) {
        self.misfit
            .get_or_init(|| format!("does not fit {label}: {cause}"));
    }

    /// By the array's name, its model's, `MODEL/LAYER`, or its file's name or path.
    fn matches(&self, origin: &Origin, name: &str) -> bool {
        let Some(glob) = &self.glob else { return true };
        let text = glob.glob().glob();
        let has_folder = text.contains('/');
        let mut names = vec![name.to_owned()];
        names.extend(
            origin
                .file_name()
                .into_iter()
                .flat_map(|file| [format!("{file}:{name}"), file]),
        );
        names.extend(
            origin
                .files
                .first()
                .filter(|_| has_folder)
                .map(|file| shown(file)),
        );
        names.extend(
            origin
                .files
                .first()
                .filter(|_| text.starts_with('/'))
                .map(|file| file.display().to_string()),
        );
        for more_folders in 0..=usize::from(has_folder) {
            let model = origin.owner.name(&origin.root, more_folders, false);
            names.extend([format!("{model}/{name}"), model]);
            let file = origin
                .file_owner
                .as_ref()
                .map(|owner| owner.name(&origin.root, more_folders, false));
            names.extend(
                file.into_iter()
                    .flat_map(|model| [format!("{model}/layer"), format!("{model}/rdm"), model]),
            );
        }
        names
            .iter()
            .any(|name| name == text.trim_start_matches("./") || glob.is_match(name))
    }
}

pub struct Declarations(Vec<Declaration>);

impl Declarations {
    pub fn parse(texts: &[String]) -> Result<Self> {
        let parse =
            |text: &String| Declaration::parse(text).map_err(|error| error.about(format!("⟦axes {text}⟧")));
        texts.iter().map(parse).collect::<Result<_>>().map(Self)
    }

    /// Those that match an array, from the last to the first. One without a glob does not turn RDMs into activations.
    pub fn matching(&self, origin: &Origin, name: &str) -> Vec<&Declaration> {
        let suits =
            |declared: &&Declaration| !declared.is_for_all() || declared.makes_rdms() || !origin.is_rdm;
        self.0
            .iter()
            .rev()
            .filter(suits)
            .filter(|declared| declared.matches(origin, name))
            .collect()
    }

    /// The fault of one that has so far matched only arrays which cannot have its axes.
    pub fn misfit(&self) -> Option<Error> {
        let mut unused = self.0.iter().filter(|declared| !declared.is_used.get());
        unused.find_map(|declared| {
            Some(Error::input(format!(
                "⟦axes {}⟧ {}",
                declared.text,
                declared.misfit.get()?
            )))
        })
    }

    /// Fails if one was for no array.
    pub fn check_used(&self) -> Result<()> {
        let Some(unused) = self.0.iter().find(|declared| !declared.is_used.get()) else {
            return Ok(());
        };
        let advice = "its glob is a layer's name, MODEL/LAYER, or a file's name";
        Err(self
            .misfit()
            .unwrap_or_else(|| Error::input(format!("⟦axes {}⟧ matches no array; {advice}", unused.text))))
    }
}
