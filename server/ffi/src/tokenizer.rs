// C++ needs a thin pointer to own, and grammars share the tokenizer.
#![allow(clippy::redundant_allocation)]

use std::sync::Arc;

use tokenizers::{AddedVocabulary, Model, OffsetType, PreTokenizer};

use crate::{Result, Sink, Slice, attempt};

pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    without_specials: AddedVocabulary,
    /// Each token's bytes, in llguidance's form: a special token's begin with 0xFF.
    pub bytes: Vec<Vec<u8>>,
}

impl Tokenizer {
    fn new(json: &[u8]) -> Result<Self> {
        let bytes = llguidance::token_bytes_from_tokenizer_json(&serde_json::from_slice(json)?)?;
        let mut inner = tokenizers::Tokenizer::from_bytes(json)?;
        inner.with_padding(None).with_truncation(None)?;
        let mut without_specials = inner.get_added_vocabulary().clone();
        without_specials.set_encode_special_tokens(true);
        Ok(Self { inner, without_specials, bytes })
    }

    /// The crate's own pipeline, with one more step: `mark` is removed once added tokens have been found.
    fn encode(&self, added: &AddedVocabulary, text: &str, mark: &str, add_special_tokens: bool) -> Result<Vec<u32>> {
        let mut pieces = added.extract_and_normalize(self.inner.get_normalizer(), text);
        if !mark.is_empty() && text.contains(mark) {
            pieces.normalize(|piece| piece.replace(mark, ""))?;
        }
        if let Some(pre_tokenizer) = self.inner.get_pre_tokenizer() {
            pre_tokenizer.pre_tokenize(&mut pieces)?;
        }
        pieces.tokenize(|piece| self.inner.get_model().tokenize(piece.get()))?;
        let encoding = pieces.into_encoding(None, 0, OffsetType::None)?;
        Ok(self.inner.post_process(encoding, None, add_special_tokens)?.get_ids().to_vec())
    }

    pub fn encode_plain(&self, text: &str) -> Vec<u32> {
        self.encode(&self.without_specials, text, "", false).unwrap_or_default()
    }
}

#[unsafe(no_mangle)]
extern "C" fn wl_tokenizer_new(json: Slice<u8>, error: Sink<u8>) -> Option<Box<Arc<Tokenizer>>> {
    attempt(&error, || Ok(Box::new(Arc::new(Tokenizer::new(json.get())?))))
}

#[unsafe(no_mangle)]
extern "C" fn wl_tokenizer_free(_: Option<Box<Arc<Tokenizer>>>) {}

#[unsafe(no_mangle)]
extern "C" fn wl_tokenizer_size(tokenizer: &Arc<Tokenizer>) -> usize {
    tokenizer.bytes.len()
}

#[unsafe(no_mangle)]
extern "C" fn wl_token_bytes(tokenizer: &Arc<Tokenizer>, token: u32) -> Slice<u8> {
    Slice::of(tokenizer.bytes.get(token as usize).map_or(&[], Vec::as_slice))
}

#[unsafe(no_mangle)]
extern "C" fn wl_encode(
    tokenizer: &Arc<Tokenizer>,
    text: Slice<u8>,
    mark: Slice<u8>,
    add_special_tokens: bool,
    out: Sink<u32>,
    error: Sink<u8>,
) -> bool {
    let added = tokenizer.inner.get_added_vocabulary();
    attempt(&error, || tokenizer.encode(added, text.text()?, mark.text()?, add_special_tokens))
        .map(|tokens| out.put(&tokens))
        .is_some()
}

#[unsafe(no_mangle)]
extern "C" fn wl_decode(tokenizer: &Arc<Tokenizer>, tokens: Slice<u32>, out: Sink<u8>, error: Sink<u8>) -> bool {
    attempt(&error, || tokenizer.inner.decode(tokens.get(), false)).map(|text| out.put(text.as_bytes())).is_some()
}
