//! The figures that are written beside the page, as SVG for a paper. The page's own scripts draw them, in an embedded
//! JavaScript engine, so that a file and the page cannot differ.

use std::collections::HashSet;

use base64::prelude::*;
use repsim_core::{Error, Result};
use repsim_engine::results::{Results, figure_stem};
use rquickjs::{ArrayBuffer, CatchResultExt, Context, Ctx, Exception, Function, Runtime};

use crate::data::{has_rankings, palette};

/// The scripts that draw figures, in the order that they run. They share one global scope.
pub const SCRIPTS: [&str; 6] = [
    include_str!("data.js"),
    include_str!("svg.js"),
    include_str!("heat_map.js"),
    include_str!("charts.js"),
    include_str!("selection.js"),
    include_str!("figures.js"),
];

/// The target index of a view that shows all targets, and so ignores the index.
const ANY_TARGET: usize = 0;

/// A view of the page, with the name of its file.
pub struct FigureFile {
    pub name: String,
    view: &'static str,
    /// An index into the run's measures.
    measure: usize,
    /// An index into the run's targets, or [`ANY_TARGET`].
    target: usize,
}

/// What follows `MEASURE.ranking` in each target's file name, such as `.IT`. A single target needs no ending. Endings that
/// would be equal are numbered, also if they differ in case, since some file systems ignore case.
fn target_endings(targets: &[&str]) -> Vec<String> {
    if targets.len() == 1 {
        return vec![String::new()];
    }

    let mut endings = Vec::new();
    let mut taken = HashSet::new();
    for target in targets {
        let stem = figure_stem(target);
        let mut ending = format!(".{stem}");
        let mut number = 1;
        while !taken.insert(ending.to_lowercase()) {
            number += 1;
            ending = format!(".{stem}-{number}");
        }
        endings.push(ending);
    }
    endings
}

/// The figures that a run has.
pub fn files(results: &Results) -> Vec<FigureFile> {
    let models = results.record.row_model_names();
    let targets = results.record.column_model_names();
    let endings = if has_rankings(results) {
        target_endings(&targets)
    } else {
        Vec::new()
    };
    let row_layers = results.record.row_layers();
    let has_model_of_several_layers = row_layers.len() > models.len();

    let mut files = Vec::new();
    for (measure_index, measure) in results.record.measures().iter().enumerate() {
        let mut add = |view, target, name| {
            files.push(FigureFile {
                name,
                view,
                measure: measure_index,
                target,
            })
        };
        add("layers", ANY_TARGET, format!("{measure}.svg"));
        if models.len() * targets.len() > 1 {
            add("models", ANY_TARGET, format!("{measure}.models.svg"));
        }
        for (target, ending) in endings.iter().enumerate() {
            add("ranking", target, format!("{measure}.ranking{ending}.svg"));
            if has_model_of_several_layers {
                add("depth", target, format!("{measure}.depth{ending}.svg"));
            }
        }
    }
    files
}

/// A JavaScript engine that holds the scripts and one run's data.
pub struct SvgRenderer {
    context: Context,
}

impl SvgRenderer {
    pub fn new(data: &str) -> Result<Self> {
        let context = Runtime::new()
            .and_then(|runtime| Context::full(&runtime))
            .map_err(Error::failure)?;
        let renderer = Self { context };
        renderer.run(|context| {
            let globals = context.globals();
            globals.set("data", context.json_parse(data)?)?;
            globals.set("decodeBase64", Function::new(context.clone(), decode_base64)?)?;
            globals.set("pngDataUrl", Function::new(context.clone(), png_data_url)?)?;
            context.eval::<(), _>(SCRIPTS.concat())
        })?;
        Ok(renderer)
    }

    /// The SVG of one figure.
    pub fn draw(&self, file: &FigureFile) -> Result<String> {
        self.run(|context| {
            let draw: Function = context.globals().get("svgOfView")?;
            draw.call((file.view, file.measure, file.target))
        })
    }

    /// Runs `work` in the engine, and turns a JavaScript exception into an error.
    fn run<T>(&self, work: impl FnOnce(&Ctx) -> rquickjs::Result<T>) -> Result<T> {
        self.context.with(|context| {
            work(&context)
                .catch(&context)
                .map_err(|cause| Error::failure(cause).about("cannot draw the figures"))
        })
    }
}

/// Raises a JavaScript exception.
fn throw(context: &Ctx, cause: impl ToString) -> rquickjs::Error {
    Exception::throw_message(context, &cause.to_string())
}

fn decode_base64(context: Ctx<'_>, text: String) -> rquickjs::Result<ArrayBuffer<'_>> {
    let bytes = BASE64_STANDARD
        .decode(text)
        .map_err(|cause| throw(&context, cause))?;
    ArrayBuffer::new_copy(context, bytes)
}

/// The `data:` URL of an image, given each pixel's index into the palette.
fn png_data_url<'js>(
    context: Ctx<'js>,
    pixels: rquickjs::TypedArray<'js, u8>,
    width: u32,
) -> rquickjs::Result<String> {
    // SAFETY: no script runs while the bytes are borrowed, so none can detach or resize their buffer.
    let pixels = unsafe { pixels.as_bytes() }.unwrap_or_default();
    let height = pixels.len() as u32 / width.max(1);

    let mut bytes = Vec::new();
    let mut encoder = png::Encoder::new(&mut bytes, width, height);
    encoder.set_color(png::ColorType::Indexed);
    encoder.set_palette(palette().concat());
    encoder
        .write_header()
        .and_then(|mut writer| writer.write_image_data(pixels))
        .map_err(|cause| throw(&context, cause))?;
    Ok(format!("data:image/png;base64,{}", BASE64_STANDARD.encode(bytes)))
}
