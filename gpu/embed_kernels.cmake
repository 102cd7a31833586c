# Writes FILES into OUTPUT, as the definition of kernel_files().
set(entries "")
foreach(path ${FILES})
  get_filename_component(name ${path} NAME)
  file(READ ${path} text)
  string(APPEND entries "      {\"${name}\", R\"windlass(${text})windlass\"},\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"gpu/runtime/kernel_source.h\"

const windlass::gpu::KernelFiles& windlass::gpu::kernel_files() {
  static const KernelFiles files{
${entries}  };
  return files;
}
")
