//! Reads an image as a person sees it: upright, over white, and its first frame.

use std::io::Cursor;

use image::metadata::Orientation;
use image::{ColorType, DynamicImage, ImageDecoder, ImageFormat, ImageReader, Limits, RgbImage};
use keel_core::Pixels;

use super::file::{MAX_DECODED_BYTES, MAX_PIXELS, MAX_SIDE, Unreadable};
use super::jpeg;
use crate::conversation::Image;

const FORMATS: [ImageFormat; 4] = [ImageFormat::Png, ImageFormat::Jpeg, ImageFormat::WebP, ImageFormat::Gif];

impl From<image::ImageError> for Unreadable {
    fn from(error: image::ImageError) -> Self {
        Self::Damaged(error.to_string().trim().into())
    }
}

/// Its width and height once it is upright. No pixel is decoded.
pub(crate) fn measure(file: &[u8]) -> Result<[usize; 2], Unreadable> {
    let (decoder, orientation) = open(file)?;
    let (width, height) = decoder.dimensions();
    let is_on_its_side = matches!(
        orientation,
        Orientation::Rotate90
            | Orientation::Rotate270
            | Orientation::Rotate90FlipH
            | Orientation::Rotate270FlipH
    );
    Ok(if is_on_its_side { [height, width] } else { [width, height] }.map(|side| side as usize))
}

pub(crate) fn decode(file: &[u8]) -> Result<Pixels, Unreadable> {
    let (decoder, orientation) = open(file)?;
    let ((width, height), colours) = (decoder.dimensions(), decoder.color_type());
    let mut samples = zeros(decoder.total_bytes() as usize)?;
    if image::guess_format(file)? == ImageFormat::Jpeg {
        drop(decoder);
        jpeg::read(file, colours, &mut samples).map_err(Unreadable::Damaged)?;
    } else {
        decoder.read_image(&mut samples)?;
    }
    let rgb = if colours == ColorType::Rgb8 { samples } else { over_white(samples, colours)? };
    let mut image =
        DynamicImage::from(RgbImage::from_raw(width, height, rgb).expect("each pixel has three bytes"));
    image.apply_orientation(orientation);
    Ok(Pixels { width: image.width() as usize, height: image.height() as usize, rgb: image.into_bytes() })
}

fn open(file: &[u8]) -> Result<(impl ImageDecoder, Orientation), Unreadable> {
    if file.len() > Image::MAX_BYTES {
        return Err(Unreadable::TooLong);
    }
    let format = image::guess_format(file).ok().filter(|format| FORMATS.contains(format));
    let format = format.ok_or(Unreadable::OtherFormat)?;
    let mut reader = ImageReader::with_format(Cursor::new(file), format);
    let mut limits = Limits::no_limits();
    limits.max_alloc = Some(MAX_DECODED_BYTES as u64);
    reader.limits(limits);
    let mut decoder = reader.into_decoder()?;
    let [width, height] = <[u32; 2]>::from(decoder.dimensions()).map(|side| side as usize);
    if width.max(height) > MAX_SIDE
        || width * height > MAX_PIXELS
        || decoder.total_bytes() > MAX_DECODED_BYTES as u64
    {
        return Err(Unreadable::TooLarge(width, height));
    }
    if width * height == 0 {
        return Err(Unreadable::Damaged("it has no pixels".into()));
    }
    let orientation = decoder.orientation()?;
    Ok((decoder, orientation))
}

fn zeros(length: usize) -> Result<Vec<u8>, Unreadable> {
    bytemuck::try_zeroed_vec(length).map_err(|()| Unreadable::NoMemory(length))
}

/// What is transparent is often stored as black, which would hide a screenshot's black text.
fn over_white(samples: Vec<u8>, colours: ColorType) -> Result<Vec<u8>, Unreadable> {
    let (channels, size) = (usize::from(colours.channel_count()), usize::from(colours.bytes_per_pixel()));
    let mut rgb = zeros(samples.len() / size * 3)?;
    for (shown, pixel) in rgb.as_chunks_mut::<3>().0.iter_mut().zip(samples.chunks_exact(size)) {
        let sample = |at: usize| match size == channels {
            true => u32::from(pixel[at]),
            false => (u32::from(u16::from_ne_bytes([pixel[2 * at], pixel[2 * at + 1]])) + 128) / 257,
        };
        let alpha = if colours.has_alpha() { sample(channels - 1) } else { 255 };
        *shown = if colours.has_color() { [0, 1, 2] } else { [0; 3] }
            .map(|channel| ((sample(channel) * alpha + 255 * (255 - alpha) + 127) / 255) as u8);
    }
    Ok(rgb)
}
