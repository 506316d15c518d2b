//! The trait of the measures that are computed from tiles, and the description of a layer's matrix.

use ndarray::ArcArray1;
use repsim_core::backend::RadialFunction;
use repsim_core::{RowNorm, Survey, Undefined, power_of_two_scale};

use crate::prepare::Surveyed;
use crate::prepare::layer_matrix::Entries;

/// A function of the inner product between two centred matrices over pairs of samples.
pub trait SamplePairMeasure: Send + Sync {
    /// Measures with the same basis and [norm](Self::norm) share their matrices.
    fn basis(&self) -> Basis;

    /// How each sample's row is normalised first. Measures with the same norm share their products.
    fn norm(&self) -> RowNorm {
        RowNorm::None
    }

    /// Describes a layer's matrix, or says why it has none. `statistic` is a number that the [`Basis`] asks for, such
    /// as the median distance. It is NaN until the layer is prepared, so whether there is a matrix must not depend on
    /// it.
    fn describe(&self, layer: Surveyed, statistic: f64) -> Result<Description, Undefined>;

    fn centring(&self) -> Centring;

    /// The score must be monotonic in `products.ab`.
    fn score(&self, products: InnerProducts) -> f64 {
        products.cosine()
    }
}

/// What a matrix is made from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Basis {
    /// The samples' dot products.
    Gram,
    /// The samples' distances, as in an RDM.
    Distances,
    /// A [function](Description::kernel) of the squared distances. The name tells one function from another.
    Kernel(&'static str),
    /// A kernel whose statistic is the median squared distance.
    KernelAtMedian(&'static str),
    /// The distances' centred ranks, within (−1, 1). The statistic is (max − min)/max of the squared distances.
    Ranks,
}

/// What is subtracted from a matrix before its cosine with another.
#[derive(Clone, Copy, PartialEq)]
pub enum Centring {
    /// Its row and column means, diagonal included.
    Double,
    /// U-centring, which leaves out the diagonal. The other entries must already sum to 0 along each row.
    U,
    /// The mean of its entries off the diagonal.
    Mean,
    /// Nothing, since its entries off the diagonal already have mean 0, as centred ranks do.
    AlreadyCentred,
}

/// The inner products of two centred matrices A and B: `ab` is ⟨A, B⟩, and `aa` and `bb` are their squared norms. They
/// are sums over the entries, except under [`Centring::AlreadyCentred`], where they are means over the pairs of samples.
#[derive(Clone, Copy)]
pub struct InnerProducts {
    pub ab: f64,
    pub aa: f64,
    pub bb: f64,
    /// The number of pairs of samples.
    pub pairs: f64,
}

impl InnerProducts {
    /// ab / √(aa·bb), or NaN if either matrix has norm 0.
    pub fn cosine(self) -> f64 {
        let Self { ab, aa, bb, .. } = self;
        if !(aa > 0.0 && bb > 0.0) {
            return f64::NAN;
        }
        // Equal matrices score exactly 1, which the square roots could miss by rounding.
        if ab == aa && ab == bb {
            return 1.0;
        }
        // Rounding can carry a cosine a hair past ±1.
        (ab / (aa.sqrt() * bb.sqrt())).clamp(-1.0, 1.0)
    }

    /// The inner products of matrices with the same cosine, and with the squared norms `aa` and `bb`.
    pub fn with_norms(self, aa: f64, bb: f64) -> Self {
        Self {
            ab: self.cosine() * (aa * bb).sqrt(),
            aa,
            bb,
            pairs: self.pairs,
        }
    }
}

/// How to compute one layer's matrix, and what is known of it without computing any tile.
pub struct Description {
    /// The formula for the entries off the diagonal. It must keep them within ±2^15.
    pub entries: Entries,
    /// The diagonal. It may be left empty under [`Centring::Mean`] and [`Centring::AlreadyCentred`], which ignore it.
    pub diagonal: ArcArray1<f64>,
    /// The noise floor: if the centred entries have no larger mean square, they may be nothing but rounding error.
    pub noise_floor: f64,
    /// Why the layer has no score, if the reason only shows in its statistic, as a median distance of 0 does.
    pub fault: Option<Undefined>,
    /// Whether the matrix is computed [in f64](crate::prepare::promotion). This flag must not depend on the statistic.
    pub is_promoted: bool,
}

impl Description {
    /// A function of the squared distances, to be double-centred.
    ///
    /// Entry (i, j) is f(s) − oᵢ − oⱼ, for the squared distance s and the `radial` function f. Since f(0) = 0, the
    /// diagonal is −2oᵢ. All entries are then multiplied by the [gain](Self::gain).
    ///
    /// Double centring gives the same matrix for any offsets o. With oᵢ = (row i's mean) − (the grand mean)/2, it would
    /// have nothing left to subtract, and so lose no digits. The offsets are estimates of that, from each sample's
    /// squared distance to the median point, which is its squared norm in the survey.
    pub fn kernel(survey: &Survey, radial: RadialFunction) -> Self {
        /// The largest f(s) is scaled to below 2^13. That keeps an entry, with its two offsets, within 2^15.
        const LARGEST_EXPONENT: i32 = 12;

        let mut squared_norms = survey.squared_norms.clone();
        let middle = squared_norms.len() / 2;
        let (_, &mut median_squared_norm, _) = squared_norms.select_nth_unstable_by(middle, f64::total_cmp);
        // ‖x − y‖² ≤ (‖x‖ + ‖y‖)².
        let largest_squared_distance = 4.0 * squared_norms.into_iter().fold(0.0, f64::max);
        let gain = power_of_two_scale(radial.at(largest_squared_distance), LARGEST_EXPONENT);
        // Each offset is rounded to f32, so that the tiles use exactly the same one as the diagonal, at any precision.
        let offset = |squared_norm: &f64| {
            let row_mean = radial.at(squared_norm + median_squared_norm);
            let grand_mean = radial.at(2.0 * median_squared_norm);
            f64::from((row_mean - grand_mean / 2.0) as f32)
        };
        let offsets: Vec<f64> = survey.squared_norms.iter().map(offset).collect();
        let diagonal = offsets.iter().map(|offset| -2.0 * offset * gain).collect();
        Self {
            entries: Entries::Kernel {
                radial,
                offsets: offsets.into(),
                gain,
            },
            diagonal,
            noise_floor: 0.0,
            fault: None,
            is_promoted: false,
        }
    }

    /// The power of two that the entries and the diagonal are multiplied by, to suit f16's range.
    pub fn gain(&self) -> f64 {
        match self.entries {
            Entries::Centred { gain, .. }
            | Entries::Distances { gain, .. }
            | Entries::Kernel { gain, .. } => gain,
            Entries::Squared | Entries::Keys => 1.0,
        }
    }

    /// In a matrix of distances, the entry for a distance of 0, as between two draws of one sample in a resample.
    pub fn entry_at_zero_distance(&self) -> f64 {
        if let Entries::Distances { offset, gain, .. } = self.entries {
            -offset * gain
        } else {
            0.0
        }
    }
}
