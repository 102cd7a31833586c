# Writes the files of FOLDER into OUTPUT, as the definition of kernel_files().
file(GLOB names RELATIVE ${FOLDER} ${FOLDER}/*)
set(entries "")
foreach(name ${names})
  file(READ ${FOLDER}/${name} text)
  string(APPEND entries "      {\"${name}\", R\"windlass(${text})windlass\"},\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"gpu/runtime/kernel_source.h\"

const windlass::gpu::KernelFiles& windlass::gpu::kernel_files() {
  static const KernelFiles files{
${entries}  };
  return files;
}
")
