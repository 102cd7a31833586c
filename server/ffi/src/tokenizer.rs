// C++ needs a thin pointer to own, and grammars share the tokenizer.
#![allow(clippy::redundant_allocation)]

use std::sync::Arc;

use serde_json::{Map, Value as Json, from_value, json};
use tokenizers::{
    AddedToken, AddedVocabulary, DecoderWrapper, Encoding, Model, ModelWrapper, NormalizerWrapper, OffsetType,
    PostProcessorWrapper, PreTokenizer, PreTokenizerWrapper, Token,
};

use crate::{Result, Sink, Slice, attempt};

pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    without_specials: AddedVocabulary,
}

impl Tokenizer {
    fn new(json: &[u8]) -> Result<Self> {
        let mut inner = tokenizers::Tokenizer::from_bytes(json)?;
        inner.with_padding(None).with_truncation(None)?;
        Ok(Self { inner, without_specials: AddedVocabulary::new() })
    }

    fn stages(&self) -> Json {
        let model = match self.inner.get_model() {
            ModelWrapper::BPE(_) => "BPE",
            ModelWrapper::WordPiece(_) => "WordPiece",
            ModelWrapper::WordLevel(_) => "WordLevel",
            ModelWrapper::Unigram(_) => "Unigram",
        };
        let mut added: Vec<_> = self.inner.get_added_vocabulary().get_added_tokens_decoder().iter().collect();
        added.sort_by_key(|(id, _)| **id);
        json!({"model": model, "normalizer": self.inner.get_normalizer(), "decoder": self.inner.get_decoder(),
               "added_tokens": added})
    }

    fn amend(&mut self, changes: Map<String, Json>) -> Result<()> {
        for (name, value) in changes {
            let inner = &mut self.inner;
            match name.as_str() {
                "normalizer" => _ = inner.with_normalizer(from_value::<Option<NormalizerWrapper>>(value)?)?,
                "pre_tokenizer" => _ = inner.with_pre_tokenizer(from_value::<Option<PreTokenizerWrapper>>(value)?),
                "post_processor" => _ = inner.with_post_processor(from_value::<Option<PostProcessorWrapper>>(value)?),
                "decoder" => _ = inner.with_decoder(from_value::<Option<DecoderWrapper>>(value)?),
                _ => _ = inner.add_tokens(from_value::<Vec<AddedToken>>(value)?)?,
            }
        }
        self.without_specials = self.inner.get_added_vocabulary().clone();
        self.without_specials.set_encode_special_tokens(true);
        Ok(())
    }

    /// The crate's own pipeline, with one more step: `mark` is removed once added tokens have been found.
    fn encode(&self, added: &AddedVocabulary, text: &str, mark: &str) -> Result<Vec<u32>> {
        let mut pieces = added.extract_and_normalize(self.inner.get_normalizer(), text);
        if !mark.is_empty() && text.contains(mark) {
            pieces.normalize(|piece| piece.replace(mark, ""))?;
        }
        if let Some(pre_tokenizer) = self.inner.get_pre_tokenizer() {
            pre_tokenizer.pre_tokenize(&mut pieces)?;
        }
        pieces.tokenize(|piece| self.inner.get_model().tokenize(piece.get()))?;
        Ok(pieces.into_encoding(None, 0, OffsetType::None)?.get_ids().to_vec())
    }

    pub fn encode_plain(&self, text: &str) -> Vec<u32> {
        self.encode(&self.without_specials, text, "").unwrap_or_default()
    }
}

#[unsafe(no_mangle)]
extern "C" fn wl_tokenizer_new(json: Slice<u8>, error: Sink<u8>) -> Option<Box<Arc<Tokenizer>>> {
    attempt(&error, || Ok(Box::new(Arc::new(Tokenizer::new(json.get())?))))
}

#[unsafe(no_mangle)]
extern "C" fn wl_tokenizer_free(_: Option<Box<Arc<Tokenizer>>>) {}

#[unsafe(no_mangle)]
extern "C" fn wl_tokenizer_stages(tokenizer: &Arc<Tokenizer>, json: Sink<u8>) {
    json.put(tokenizer.stages().to_string().as_bytes());
}

#[unsafe(no_mangle)]
extern "C" fn wl_tokenizer_amend(tokenizer: &mut Arc<Tokenizer>, json: Slice<u8>, error: Sink<u8>) -> bool {
    attempt(&error, || Arc::get_mut(tokenizer).ok_or("it is in use")?.amend(serde_json::from_slice(json.get())?))
        .is_some()
}

#[unsafe(no_mangle)]
extern "C" fn wl_tokenizer_size(tokenizer: &Arc<Tokenizer>) -> usize {
    tokenizer.inner.get_vocab(true).into_values().max().map_or(0, |last| last as usize + 1)
}

#[unsafe(no_mangle)]
extern "C" fn wl_token_text(tokenizer: &Arc<Tokenizer>, token: u32, text: Sink<u8>) {
    text.put(tokenizer.inner.get_model().id_to_token(token).unwrap_or_default().as_bytes());
}

#[unsafe(no_mangle)]
extern "C" fn wl_encode(
    tokenizer: &Arc<Tokenizer>,
    text: Slice<u8>,
    mark: Slice<u8>,
    out: Sink<u32>,
    error: Sink<u8>,
) -> bool {
    let added = tokenizer.inner.get_added_vocabulary();
    attempt(&error, || tokenizer.encode(added, text.text()?, mark.text()?)).map(|tokens| out.put(&tokens)).is_some()
}

#[unsafe(no_mangle)]
extern "C" fn wl_post_process(
    tokenizer: &Arc<Tokenizer>,
    first: Slice<u32>,
    second: Option<&Slice<u32>>,
    tokens: Sink<u32>,
    types: Sink<u32>,
    error: Sink<u8>,
) -> bool {
    let encoding = |ids: &Slice<u32>, kind| {
        Encoding::from_tokens(ids.get().iter().map(|id| Token::new(*id, String::new(), (0, 0))).collect(), kind)
    };
    attempt(&error, || {
        let whole = tokenizer.inner.post_process(encoding(&first, 0), second.map(|ids| encoding(ids, 1)), true)?;
        tokens.put(whole.get_ids());
        types.put(whole.get_type_ids());
        Ok(())
    })
    .is_some()
}

#[unsafe(no_mangle)]
extern "C" fn wl_decode(tokenizer: &Arc<Tokenizer>, tokens: Slice<u32>, out: Sink<u8>, error: Sink<u8>) -> bool {
    attempt(&error, || tokenizer.inner.decode(tokens.get(), false)).map(|text| out.put(text.as_bytes())).is_some()
}
