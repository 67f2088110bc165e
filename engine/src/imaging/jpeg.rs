//! Reads a JPEG's pixels strictly. The `image` crate would paint whatever is missing or damaged grey.

use image::ColorType;
use zune_jpeg::errors::DecodeErrors;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;
use zune_jpeg::{JpegDecoder, ScanlineReadStatus};

/// Some cameras leave a few stray bytes after the last block.
const MAX_STRAY_BYTES: usize = 64;

/// The error says what is wrong with the file.
pub(super) fn read(file: &[u8], colours: ColorType, mut samples: &mut [u8]) -> Result<(), String> {
    let cause = |error: DecodeErrors| error.to_string().trim().trim_matches('"').to_string();
    let space = [ColorSpace::Luma, ColorSpace::LumaA, ColorSpace::RGB, ColorSpace::RGBA]
        [usize::from(colours.channel_count()) - 1];
    let options = DecoderOptions::default().set_max_width(usize::MAX).set_max_height(usize::MAX);
    let options = options.jpeg_set_out_colorspace(space);
    // The headers of real cameras break the standard in harmless ways.
    let mut decoder = JpegDecoder::new_with_options(ZCursor::new(file), options.set_strict_mode(false));
    decoder.decode_headers().map_err(cause)?;
    decoder.set_options(options.set_strict_mode(true));
    let line = decoder.dimensions().map_or(0, |(width, _)| width) * space.num_components();
    let mut lines = decoder.scanline_output();
    while !samples.is_empty() {
        match lines.read_scanlines(samples, line).map_err(cause)? {
            ScanlineReadStatus::RowsProcessed { rows: rows @ 1.. } => samples = &mut samples[rows * line..],
            _ => return Err("its data ends before its last line".into()),
        }
    }
    drop(lines);
    let end = decoder.inner_reader().position().map_err(|error| cause(error.into()))? as usize;
    // The decoder may have read ahead into the marker that follows.
    match unread(file.get(end.saturating_sub(2)..).unwrap_or_default()) {
        ..=MAX_STRAY_BYTES => Ok(()),
        _ => Err("its data goes on after its last line".into()),
    }
}

/// The bytes before the next marker, less padding. A damaged stretch that still decodes leaves the wrong number.
fn unread(rest: &[u8]) -> usize {
    let data = rest.windows(2).take_while(|pair| !matches!(pair, [0xff, 0xc0..=0xcf | 0xd8..=0xfe]));
    data.filter(|pair| !matches!(pair[0], 0 | 0xff)).count()
}
