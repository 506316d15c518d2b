//! Names which say that a file or an array holds only some rows of a layer: `fc1_batch_007` and `fc1_0-999`.

const BATCH_WORDS: [&str; 4] = ["batch", "chunk", "shard", "part"];
const SEPARATORS: [char; 5] = ['_', '-', '.', ' ', '/'];

/// A name with a batch's number in it, such as `fc1_batch_007`.
pub struct BatchName {
    /// The rest of the name, which all batches of a layer share: `fc1`. It may be empty.
    pub series: String,
    pub number: u64,
}

impl BatchName {
    pub fn parse(name: &str) -> Option<Self> {
        let lower_case = name.to_ascii_lowercase();
        for word in BATCH_WORDS {
            for (start, _) in lower_case.match_indices(word) {
                if let Some(batch) = Self::around_word(&name[..start], &name[start + word.len()..]) {
                    return Some(batch);
                }
            }
        }
        None
    }

    /// Reads what stands before and after a word such as `batch`. The word must not be the end of a longer one, as in
    /// `counterpart2`, and a number must follow it.
    fn around_word(before: &str, after: &str) -> Option<Self> {
        if before.ends_with(char::is_alphabetic) {
            return None;
        }
        let from_number = after.trim_start_matches(SEPARATORS);
        let after_number = from_number.trim_start_matches(|c: char| c.is_ascii_digit());
        let digits = from_number.len() - after_number.len();
        let number = from_number[..digits].parse().ok()?;

        let series = format!("{}{after_number}", before.trim_end_matches(SEPARATORS));
        Some(Self {
            series: series.trim_matches(SEPARATORS).into(),
            number,
        })
    }
}

/// A name `LAYER_START-END`, for a shard with that range of a layer's rows.
pub struct ShardName<'a> {
    pub layer: &'a str,
    pub start: usize,
    end: usize,
}

impl<'a> ShardName<'a> {
    pub fn parse(name: &'a str) -> Option<Self> {
        let (layer, range) = name.rsplit_once('_')?;
        let (start, end) = range.split_once('-')?;
        Some(Self {
            layer,
            start: start.parse().ok()?,
            end: end.parse().ok()?,
        })
    }

    /// Whether the range has this many rows. Its end may be inclusive or exclusive, so `0-999` fits 1000 and 999 rows.
    pub fn fits(&self, rows: usize) -> bool {
        let Some(rows_before_end) = self.end.checked_sub(self.start) else {
            return false;
        };
        matches!(rows.checked_sub(rows_before_end), Some(0 | 1))
    }
}
