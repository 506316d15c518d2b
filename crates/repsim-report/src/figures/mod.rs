//! The figures that are written beside the page, as SVG for a paper. The page's own scripts draw them, in an embedded
//! JavaScript engine, so that a file and the page cannot differ.

use std::collections::HashSet;

use base64::prelude::*;
use repsim_core::{Error, Result};
use repsim_engine::results::{Results, figure_stem};
use rquickjs::{ArrayBuffer, CatchResultExt, Context, Ctx, Exception, Function, Runtime};

use crate::data::{has_rankings, palette};

pub const SCRIPTS: [&str; 6] = [
    include_str!("data.js"),
    include_str!("svg.js"),
    include_str!("heat_map.js"),
    include_str!("charts.js"),
    include_str!("selection.js"),
    include_str!("figures.js"),
];

/// A view of the page, with the name of its file.
pub struct FigureFile {
    pub name: String,
    view: &'static str,
    measure: usize,
    target: usize,
}

/// What follows `MEASURE.ranking` in each target's file name. Some file systems ignore case.
fn target_endings(targets: &[&str]) -> Vec<String> {
    let mut taken = HashSet::new();
    let ending = |target: &&str| {
        let stem = if targets.len() == 1 {
            String::new()
        } else {
            format!(".{}", figure_stem(target))
        };
        let mut endings = [stem.clone()]
            .into_iter()
            .chain((2..).map(|number| format!("{stem}-{number}")));
        endings
            .find(|ending| taken.insert(ending.to_lowercase()))
            .unwrap_or_default()
    };
    targets.iter().map(ending).collect()
}

/// The figures that a run has.
pub fn files(results: &Results) -> Vec<FigureFile> {
    let [models, targets] = results.record.models();
    let endings = if has_rankings(results) {
        target_endings(&targets)
    } else {
        Vec::new()
    };
    let has_depths = results.record.layers().0.len() > models.len();
    let mut files = Vec::new();
    for (place, measure) in results.record.measures().iter().enumerate() {
        let mut add = |view, target, name| {
            files.push(FigureFile {
                name,
                view,
                measure: place,
                target,
            })
        };
        add("layers", 0, format!("{measure}.svg"));
        if models.len() * targets.len() > 1 {
            add("models", 0, format!("{measure}.models.svg"));
        }
        for (target, ending) in endings.iter().enumerate() {
            add("ranking", target, format!("{measure}.ranking{ending}.svg"));
            if has_depths {
                add("depth", target, format!("{measure}.depth{ending}.svg"));
            }
        }
    }
    files
}

/// The scripts, loaded with one run's data.
pub struct Painter(Context);

impl Painter {
    pub fn new(data: &str) -> Result<Self> {
        let context = Runtime::new()
            .and_then(|runtime| Context::full(&runtime))
            .map_err(Error::failure)?;
        let painter = Self(context);
        painter.run(|context| {
            let globals = context.globals();
            globals.set("data", context.json_parse(data)?)?;
            globals.set("decodeBase64", Function::new(context.clone(), decode_base64)?)?;
            globals.set("pngAddress", Function::new(context.clone(), png_address)?)?;
            context.eval::<(), _>(SCRIPTS.concat())
        })?;
        Ok(painter)
    }

    /// The SVG of one figure.
    pub fn draw(&self, file: &FigureFile) -> Result<String> {
        self.run(|context| {
            context
                .globals()
                .get::<_, Function>("fileOf")?
                .call((file.view, file.measure, file.target))
        })
    }

    fn run<T>(&self, work: impl FnOnce(&Ctx) -> rquickjs::Result<T>) -> Result<T> {
        self.0.with(|context| {
            work(&context)
                .catch(&context)
                .map_err(|cause| Error::failure(cause).about("cannot draw the figures"))
        })
    }
}

fn thrown(context: &Ctx, cause: impl ToString) -> rquickjs::Error {
    Exception::throw_message(context, &cause.to_string())
}

fn decode_base64(context: Ctx<'_>, text: String) -> rquickjs::Result<ArrayBuffer<'_>> {
    let bytes = BASE64_STANDARD
        .decode(text)
        .map_err(|cause| thrown(&context, cause))?;
    ArrayBuffer::new_copy(context, bytes)
}

/// The `data:` address of an image, given each pixel's place in the palette.
fn png_address<'js>(
    context: Ctx<'js>,
    pixels: rquickjs::TypedArray<'js, u8>,
    width: u32,
) -> rquickjs::Result<String> {
    // SAFETY: no script runs while the bytes are borrowed, so none can detach or resize their buffer.
    let pixels = unsafe { pixels.as_bytes() }.unwrap_or_default();
    let mut bytes = Vec::new();
    let mut encoder = png::Encoder::new(&mut bytes, width, pixels.len() as u32 / width.max(1));
    encoder.set_color(png::ColorType::Indexed);
    encoder.set_palette(palette().concat());
    encoder
        .write_header()
        .and_then(|mut writer| writer.write_image_data(pixels))
        .map_err(|cause| thrown(&context, cause))?;
    Ok(format!("data:image/png;base64,{}", BASE64_STANDARD.encode(bytes)))
}
