//! What every command starts from: the service, the call, and the global flags.

use std::sync::Arc;

use clawk_api::{Call, Caller, Result, SandboxName, Service, StartOptions};
use clawk_sandbox::Local;

use crate::args::{Globals, Shape};
use crate::events::Renderer;

pub struct Client {
    pub service: Arc<dyn Service>,
    pub call: Call,
    pub renderer: Arc<Renderer>,
    globals: Globals,
}

impl Client {
    pub fn new(globals: Globals) -> Result<Self> {
        let caller = Caller { approves: globals.yes, ..Caller::of_this_process() };
        let service = Arc::new(Local::open(&caller, globals.provider)?);
        let renderer = Arc::new(Renderer::default());
        let listener = renderer.clone();
        let call = Call::new(caller, move |event| listener.render(event));
        Ok(Self { service, call, renderer, globals })
    }

    pub fn start_options(&self, shape: &Shape) -> StartOptions {
        let Globals { image, kernel, provider, namespace, .. } = &self.globals;
        StartOptions {
            image: image.as_ref().map(ToString::to_string),
            kernel: kernel.as_ref().map(ToString::to_string),
            provider: provider.as_ref().map(ToString::to_string),
            namespace: namespace.clone(),
            cpus: shape.cpus,
            memory: shape.memory.as_ref().map(ToString::to_string),
            allow: shape.allow.iter().map(ToString::to_string).collect(),
            isolated: shape.isolated,
            cold: false,
        }
    }

    /// The sandbox that `words` name, and the rest of them. The first of several is a name if a
    /// sandbox has it, or if it is no `item`: a mistyped name must not count as one for this
    /// directory's sandbox.
    pub fn split_name<'a>(
        &self,
        words: &'a [String],
        is_item: fn(&str) -> bool,
    ) -> (Option<SandboxName>, &'a [String]) {
        if let [first, rest @ ..] = words
            && !rest.is_empty()
            && let Ok(name) = first.parse()
            && (!is_item(first) || self.service.exists(&self.call, &name))
        {
            return (Some(name), rest);
        }
        (None, words)
    }
}
