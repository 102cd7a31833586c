// The KV cache's pages: who holds each, and which full ones can be found again by key.
#pragma once

#include <cstdint>
#include <cstring>
#include <list>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "model_runner/plan.h"

namespace windlass {

struct DigestHash {
  std::size_t operator()(const Digest& digest) const {
    std::size_t hash = 0;
    std::memcpy(&hash, digest.data(), sizeof hash);
    return hash;
  }
};

// A page is held, idle (held by nobody, but keyed), or free.
class PagePool {
 public:
  // While more than `idle_limit` pages are idle, they are recycled before any page is touched for the first time. Host
  // memory is mapped lazily, so what is resident then follows what is in use.
  PagePool(std::int64_t pages, std::int64_t idle_limit) : capacity_(pages), idle_limit_(idle_limit) {}

  std::int64_t held() const { return held_; }
  std::int64_t available() const { return capacity_ - held_; }

  // Requires available() > 0.
  PageId allocate();
  // Holds the page that has this key, if any does.
  std::optional<PageId> share(const Digest& key);
  // Takes a sequence's pages in order. Its last will be recycled first, since a page is useless without those before.
  void release(std::span<const PageId> pages);

  // Keys a held, full page, which must never change again. Does nothing if another page has the key.
  void publish(PageId page, const Digest& key);
  // Makes a page unfindable. Its holders keep it.
  void evict(PageId page);
  void evict_all();

 private:
  struct Page {
    int holders = 0;
    std::optional<Digest> key;
    std::list<PageId>::iterator idle_entry;
  };

  std::int64_t capacity_;
  std::int64_t idle_limit_;
  std::int64_t held_ = 0;
  std::vector<Page> pages_;   // those ever used
  std::vector<PageId> free_;  // most recently freed last
  std::list<PageId> idle_;    // least recently used first
  std::unordered_map<Digest, PageId, DigestHash> by_key_;
};

}  // namespace windlass
