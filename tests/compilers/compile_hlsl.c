// usage: compile_hlsl.exe fxc|dxc FILE...
// Compiles each file as wgpu does, and writes FILE.verdict: empty if it compiled, or else the compiler's words.
#define COBJMACROS
#include <d3dcompiler.h>
#include <stdio.h>
#include <string.h>

// mingw-w64 has no dxcapi.h for C. These are the methods of IDxcCompiler3 and IDxcResult, up to those in use.
typedef struct DxcResult { struct DxcResultMethods *call; } DxcResult;
struct DxcResultMethods {
    void *query_interface, *add_reference;
    ULONG(WINAPI *release)(DxcResult *);
    HRESULT(WINAPI *status)(DxcResult *, HRESULT *);
    void *result;
    HRESULT(WINAPI *errors)(DxcResult *, ID3DBlob **);
};
typedef struct { const void *text; SIZE_T size; UINT encoding; } DxcBuffer;
typedef struct DxcCompiler { struct DxcCompilerMethods *call; } DxcCompiler;
struct DxcCompilerMethods {
    void *query_interface, *add_reference, *release;
    HRESULT(WINAPI *compile)(DxcCompiler *, const DxcBuffer *, LPCWSTR *, UINT32, void *, REFIID, DxcResult **);
};
static const GUID DXC_CLASS = {0x73e22d93, 0xe6ce, 0x47f3, {0xb5, 0xbf, 0xf0, 0x66, 0x4f, 0x39, 0xc1, 0xb0}};
static const GUID DXC_COMPILER = {0x228b4687, 0x5a6a, 0x4730, {0x90, 0x0c, 0x97, 0x02, 0xb2, 0x20, 0x3f, 0x54}};
static const GUID DXC_RESULT = {0x58346cda, 0xdde7, 0x4497, {0x94, 0x61, 0x6f, 0x87, 0xaf, 0x5e, 0x06, 0x59}};

static HRESULT with_fxc(const char *text, size_t size, ID3DBlob **words) {
    ID3DBlob *code = NULL;
    HRESULT status = D3DCompile(text, size, "kernel", NULL, NULL, "main", "cs_5_1", D3DCOMPILE_ENABLE_STRICTNESS, 0,
                                &code, words);
    if (code) ID3D10Blob_Release(code);
    return status;
}

static HRESULT with_dxc(const char *text, size_t size, ID3DBlob **words) {
    static DxcCompiler *compiler;
    if (!compiler) {
        HRESULT(WINAPI * create)(REFCLSID, REFIID, DxcCompiler **) =
            (void *)GetProcAddress(LoadLibraryA("dxcompiler.dll"), "DxcCreateInstance");
        if (!create || FAILED(create(&DXC_CLASS, &DXC_COMPILER, &compiler))) return REGDB_E_CLASSNOTREG;
    }
    LPCWSTR options[] = {L"-E", L"main", L"-T", L"cs_6_4", L"-HV", L"2018", L"-no-warnings", L"-Ges", L"-enable-16bit-types"};
    DxcResult *result;
    HRESULT status = compiler->call->compile(compiler, &(DxcBuffer){text, size, CP_UTF8}, options, ARRAYSIZE(options),
                                             NULL, &DXC_RESULT, &result);
    if (FAILED(status)) return status;
    result->call->status(result, &status);
    result->call->errors(result, words);
    result->call->release(result);
    // wgpu takes any word from DXC for a failure.
    return *words && ID3D10Blob_GetBufferSize(*words) > 1 ? E_FAIL : status;
}

int main(int count, char **arguments) {
    static char text[16 << 20];
    for (int at = 2; at < count; at++) {
        FILE *source = fopen(arguments[at], "rb");
        if (!source) return perror(arguments[at]), 1;
        size_t size = fread(text, 1, sizeof text, source);
        fclose(source);

        ID3DBlob *words = NULL;
        ULONGLONG started = GetTickCount64();
        HRESULT status = (strcmp(arguments[1], "fxc") ? with_dxc : with_fxc)(text, size, &words);
        printf("%s %.1f\n", arguments[at], (GetTickCount64() - started) / 1e3);
        fflush(stdout);

        char path[MAX_PATH];
        snprintf(path, sizeof path, "%s.verdict", arguments[at]);
        FILE *verdict = fopen(path, "wb");
        if (!verdict) return perror(path), 1;
        if (FAILED(status)) fprintf(verdict, "error %#lx\n", status);
        if (FAILED(status) && words) fwrite(ID3D10Blob_GetBufferPointer(words), 1, ID3D10Blob_GetBufferSize(words), verdict);
        fclose(verdict);
    }
    return 0;
}
