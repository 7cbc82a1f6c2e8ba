<?xml version="1.0" encoding="UTF-8"?>
<testsuites tests="10" failures="5" errors="0" name="miotriage gate">
  <testsuite tests="3" failures="3" errors="0" skipped="0" name="Forward convolutions stay inside their tensors">
    <properties>
      <property name="Target" value="specimens/over_read (source d934243c390178ab); specimens/bwd_data_holes (source 49a6a5142a495af4); specimens/fp16_accumulator (source 7ec6b15b055c61d0); igemm (source c6113ac7381567f7)" />
      <property name="Baseline" value="direct (source fc50e4ae75ed6df5)" />
      <property name="Device" value="cpu, x86_64, AMD EPYC, Linux 7.3.0-fc-v892, g++ 12.2.0" />
      <property name="Largest errors" value="fp16 RMS relative 1.72e-04, max 0.5 ULP, max abs 0.0379" />
      <property name="Date" value="2027-01-08" />
    </properties>
    <testcase classname="Forward convolutions stay inside their tensors" name="odd-everything: MIOpenDriver convfp16 -n 3 -c 5 -H 9 -W 11 -k 7 -y 3 -x 3 -p 1 -q 1 -u 1 -v 1 -l 1 -j 1 -m conv -g 1 -F 1 [tile8]">
      <failure message="fault: read 90 bytes past the end of w, at conv.cu:26" type="fault">fault: read 90 bytes past the end of w, at conv.cu:26</failure>
    </testcase>
    <testcase classname="Forward convolutions stay inside their tensors" name="stride-above-filter: MIOpenDriver convfp16 -n 3 -c 6 -H 11 -W 10 -k 12 -y 1 -x 2 -p 0 -q 0 -u 2 -v 3 -l 1 -j 1 -m conv -g 1 -F 1 [tile8]">
      <failure message="fault: read 96 bytes past the end of w, at conv.cu:26" type="fault">fault: read 96 bytes past the end of w, at conv.cu:26</failure>
    </testcase>
    <testcase classname="Forward convolutions stay inside their tensors" name="single-precision: MIOpenDriver conv -n 3 -c 10 -H 6 -W 7 -k 12 -y 3 -x 3 -p 1 -q 1 -u 1 -v 2 -l 1 -j 1 -m conv -g 1 -F 1 [tile8]">
      <failure message="fault: read 1440 bytes past the end of w, at conv.cu:26" type="fault">fault: read 1440 bytes past the end of w, at conv.cu:26</failure>
    </testcase>
  </testsuite>
  <testsuite tests="1" failures="1" errors="0" skipped="0" name="Every input gradient is written">
    <properties>
      <property name="Target" value="specimens/over_read (source d934243c390178ab); specimens/bwd_data_holes (source 49a6a5142a495af4); specimens/fp16_accumulator (source 7ec6b15b055c61d0); igemm (source c6113ac7381567f7)" />
      <property name="Baseline" value="direct (source fc50e4ae75ed6df5)" />
      <property name="Device" value="cpu, x86_64, AMD EPYC, Linux 7.3.0-fc-v892, g++ 12.2.0" />
      <property name="Largest errors" value="fp16 RMS relative 1.72e-04, max 0.5 ULP, max abs 0.0379" />
      <property name="Date" value="2027-01-08" />
    </properties>
    <testcase classname="Every input gradient is written" name="MIOpenDriver convfp16 -n 1 -c 8 -H 8 -W 8 -k 8 -y 1 -x 1 -p 0 -q 0 -u 2 -v 2 -l 1 -j 1 -m conv -g 1 -F 2 [phases]">
      <failure message="mismatch: 384 of 512 elements of x are wrong on integer data (never written: 75%, throughout); the worst, x[0, 0, 0, 1], is nan and should be 0 within 0.25" type="mismatch">mismatch: 384 of 512 elements of x are wrong on integer data (never written: 75%, throughout); the worst, x[0, 0, 0, 1], is nan and should be 0 within 0.25</failure>
    </testcase>
  </testsuite>
  <testsuite tests="5" failures="1" errors="0" skipped="0" name="igemm is at most 50% slower than direct">
    <properties>
      <property name="Target" value="specimens/over_read (source d934243c390178ab); specimens/bwd_data_holes (source 49a6a5142a495af4); specimens/fp16_accumulator (source 7ec6b15b055c61d0); igemm (source c6113ac7381567f7)" />
      <property name="Baseline" value="direct (source fc50e4ae75ed6df5)" />
      <property name="Device" value="cpu, x86_64, AMD EPYC, Linux 7.3.0-fc-v892, g++ 12.2.0" />
      <property name="Largest errors" value="fp16 RMS relative 1.72e-04, max 0.5 ULP, max abs 0.0379" />
      <property name="Date" value="2027-01-08" />
    </properties>
    <testcase classname="igemm is at most 50% slower than direct" name="long-sum: MIOpenDriver convfp16 -n 1 -c 4104 -H 2 -W 2 -k 32 -y 1 -x 1 -p 0 -q 0 -u 1 -v 1 -l 1 -j 1 -m conv -g 1 -F 1 [best_tile]" time="0.001">
      <failure message="slower: time +129.4% (+120.0% to +864.7%), above the limit of 50%" type="slower">slower: time +129.4% (+120.0% to +864.7%), above the limit of 50%
instance: direct → best_tile</failure>
      <system-out>rms_relative=0.0001625 max_ulp=0.4945 max_abs=0.03795 old_rms_relative=0.0001625</system-out>
    </testcase>
    <testcase classname="igemm is at most 50% slower than direct" name="aligned: MIOpenDriver convfp16 -n 2 -c 16 -H 8 -W 8 -k 16 -y 3 -x 3 -p 1 -q 1 -u 1 -v 1 -l 1 -j 1 -m conv -g 1 -F 1 [best_tile]" time="0.000">
      <system-out>rms_relative=0.0001717 max_ulp=0.5002 max_abs=0.0138 old_rms_relative=0.0001717</system-out>
    </testcase>
    <testcase classname="igemm is at most 50% slower than direct" name="pointwise-past-a-tile: MIOpenDriver convfp16 -n 1 -c 36 -H 5 -W 5 -k 70 -y 1 -x 1 -p 0 -q 0 -u 1 -v 1 -l 1 -j 1 -m conv -g 1 -F 1 [best_tile]" time="0.000">
      <system-out>rms_relative=0.0001719 max_ulp=0.5001 max_abs=0.006508 old_rms_relative=0.0001719</system-out>
    </testcase>
    <testcase classname="igemm is at most 50% slower than direct" name="detection-head: MIOpenDriver convfp16 -n 5 -c 16 -H 3 -W 3 -k 34 -y 3 -x 3 -p 1 -q 1 -u 1 -v 1 -l 1 -j 1 -m conv -g 1 -F 1 [best_tile]" time="0.000">
      <system-out>rms_relative=0.0001608 max_ulp=0.4995 max_abs=0.01312 old_rms_relative=0.0001608</system-out>
    </testcase>
    <testcase classname="igemm is at most 50% slower than direct" name="aligned-but-dilated: MIOpenDriver convfp16 -n 2 -c 16 -H 8 -W 8 -k 16 -y 3 -x 3 -p 2 -q 2 -u 1 -v 1 -l 2 -j 2 -m conv -g 1 -F 1 [best_tile]" time="0.000">
      <system-out>rms_relative=0.0001695 max_ulp=0.4999 max_abs=0.007769 old_rms_relative=0.0001695</system-out>
    </testcase>
  </testsuite>
  <testsuite tests="1" failures="0" errors="0" skipped="1" name="Long sums keep their precision">
    <properties>
      <property name="Target" value="specimens/over_read (source d934243c390178ab); specimens/bwd_data_holes (source 49a6a5142a495af4); specimens/fp16_accumulator (source 7ec6b15b055c61d0); igemm (source c6113ac7381567f7)" />
      <property name="Baseline" value="direct (source fc50e4ae75ed6df5)" />
      <property name="Device" value="cpu, x86_64, AMD EPYC, Linux 7.3.0-fc-v892, g++ 12.2.0" />
      <property name="Largest errors" value="fp16 RMS relative 1.72e-04, max 0.5 ULP, max abs 0.0379" />
      <property name="Date" value="2027-01-08" />
    </properties>
    <testcase classname="Long sums keep their precision" name="long-sum: MIOpenDriver convfp16 -n 1 -c 4104 -H 2 -W 2 -k 32 -y 1 -x 1 -p 0 -q 0 -u 1 -v 1 -l 1 -j 1 -m conv -g 1 -F 1 [long_sums]">
      <skipped message="mismatch: waived until 2030-01-01 (the fp32 accumulator comes with the next release): 107 of 128 elements of y are wrong on real data (84%, throughout); the worst, y[0, 8, 0, 0], is 12.796875 and should be 10.69746 within 0.089; a kernel that rounds partial sums by design needs --tolerance">mismatch: waived until 2030-01-01 (the fp32 accumulator comes with the next release): 107 of 128 elements of y are wrong on real data (84%, throughout); the worst, y[0, 8, 0, 0], is 12.796875 and should be 10.69746 within 0.089; a kernel that rounds partial sums by design needs --tolerance</skipped>
      <system-out>rms_relative=0.01049 max_ulp=67.18 max_abs=2.497</system-out>
    </testcase>
  </testsuite>
</testsuites>
