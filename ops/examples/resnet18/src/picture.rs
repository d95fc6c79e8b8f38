//! Reads an image file, and cuts it to the model's size.

use std::path::Path;

use anyhow::{Context, Result};
use gk::{Device, Tensor};
use image::imageops::FilterType;
use image::{DynamicImage, ImageDecoder, ImageReader};

/// The side of the square that the model sees.
const CROP: u32 = 224;
/// The side of the square that this is the middle of.
const SCALED: u32 = 235;

/// The middle of an image, as bytes on the CPU of shape `[224, 224, 3]`.
pub fn read(path: &Path) -> Result<Tensor> {
    let image = decode(path).with_context(|| format!("cannot read {} as JPEG or PNG", path.display()))?;
    let (side, margin) = (image.width().min(image.height()), (SCALED - CROP).div_ceil(2));
    let square = image.crop_imm((image.width() - side) / 2, (image.height() - side) / 2, side, side);
    let middle = square.resize_exact(SCALED, SCALED, FilterType::CatmullRom).crop_imm(margin, margin, CROP, CROP);
    Ok(Tensor::from_slice(&middle.into_rgb8(), &[CROP as usize, CROP as usize, 3], &Device::cpu())?)
}

/// The image, turned the way that its camera was held.
fn decode(path: &Path) -> Result<DynamicImage> {
    let mut decoder = ImageReader::open(path)?.with_guessed_format()?.into_decoder()?;
    let orientation = decoder.orientation()?;
    let mut image = DynamicImage::from_decoder(decoder)?;
    image.apply_orientation(orientation);
    Ok(image)
}
