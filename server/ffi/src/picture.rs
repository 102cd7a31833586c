use std::io::Cursor;

use image::codecs::jpeg::JpegEncoder;
use image::metadata::Orientation;
use image::{DynamicImage, ExtendedColorType, ImageDecoder, ImageReader};

use crate::{Result, Sink, Slice, attempt};

#[repr(C)]
struct Size {
    width: u32,
    height: u32,
}

fn reader(file: &[u8]) -> Result<ImageReader<Cursor<&[u8]>>> {
    Ok(ImageReader::new(Cursor::new(file)).with_guessed_format()?)
}

/// Some programs store EXIF in a WebP or PNG with the prefix that it has in a JPEG.
fn orientation(decoder: &mut impl ImageDecoder) -> Option<Orientation> {
    let exif = decoder.exif_metadata().ok().flatten().unwrap_or_default();
    exif.strip_prefix(b"Exif\0\0").map_or_else(|| decoder.orientation().ok(), Orientation::from_exif_chunk)
}

#[unsafe(no_mangle)]
extern "C" fn wl_image_size(file: Slice<u8>, size: &mut Size, error: Sink<u8>) -> bool {
    attempt(&error, || Ok(reader(file.get())?.into_dimensions()?))
        .map(|(width, height)| *size = Size { width, height })
        .is_some()
}

#[unsafe(no_mangle)]
extern "C" fn wl_image_decode(file: Slice<u8>, size: &mut Size, pixels: Sink<u8>, error: Sink<u8>) -> bool {
    attempt(&error, || {
        let mut decoder = reader(file.get())?.into_decoder()?;
        let orientation = orientation(&mut decoder).unwrap_or(Orientation::NoTransforms);
        let mut image = DynamicImage::from_decoder(decoder)?;
        image.apply_orientation(orientation);
        *size = Size { width: image.width(), height: image.height() };
        pixels.put(&if image.color().has_alpha() {
            image.into_rgba8().into_raw()
        } else {
            image.into_rgb8().into_raw()
        });
        Ok(())
    })
    .is_some()
}

#[unsafe(no_mangle)]
extern "C" fn wl_jpeg_encode(rgb: Slice<u8>, size: &Size, file: Sink<u8>, error: Sink<u8>) -> bool {
    attempt(&error, || {
        let mut bytes = Vec::new();
        let mut encoder = JpegEncoder::new_with_quality(&mut bytes, 90);
        encoder.encode(rgb.get(), size.width, size.height, ExtendedColorType::Rgb8)?;
        file.put(&bytes);
        Ok(())
    })
    .is_some()
}
