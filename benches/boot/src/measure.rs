//! Sets the stage, and lets the contestants take turns.

use std::path::Path;

use clawk_tests::SmallImage;
use clawk_vmm::{Cache, ImageRef, KernelRef};
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::contestants::{Sample, Stage};

const HELLO: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/hello"));

#[derive(Serialize, Deserialize)]
pub struct Measurements {
    pub test_bed: String,
    pub clawk: Series,
    pub firecracker: Option<Series>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Series {
    pub command_line: String,
    pub samples: Vec<Sample>,
}

pub fn measure(firecracker: Option<&Path>, runs: u16) -> Result<Measurements> {
    let folder = tempfile::Builder::new().prefix("clawk-bench").tempdir_in("/var/tmp")?;
    let kernel = Cache::from_env()?.kernel(&KernelRef::Fast)?;
    let (cache, image) = (Cache::new(folder.path().join("cache")), folder.path().join("image.tar"));
    SmallImage::default().layer([("hello", HELLO)])?.save_as_docker_tar(&image)?;
    let disk = cache.image(&ImageRef::Path(image.clone()))?.disk().into();
    let stage = Stage::new(folder.path(), kernel.image().into(), image, disk, cache.path().into())?;

    let mut ours = Series { command_line: stage.clawk_command_line(), ..Series::default() };
    let mut theirs = firecracker.map(|_| Series {
        command_line: stage.firecracker_config().to_string(),
        ..Series::default()
    });
    // The first round fills the host's caches, and does not count.
    for round in 0..=runs {
        ours.samples.extend(Some(stage.start_clawk()?).filter(|_| round > 0));
        if let Some((program, series)) = firecracker.zip(theirs.as_mut()) {
            series.samples.extend(Some(stage.start_firecracker(program)?).filter(|_| round > 0));
        }
    }
    let provider = std::env::var("CLAWK_PROVIDER")
        .unwrap_or_default()
        .parse::<clawk_vmm::Provider>()?
        .select(&cache)?
        .provider;
    let test_bed = std::env::var("CLAWK_TEST_BED").unwrap_or(provider.to_string());
    Ok(Measurements { test_bed, clawk: ours, firecracker: theirs })
}
